//! The classifier against a slow reading with serde_json, and edits against the members that they keep.

use bytes::Bytes;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use sluice::mcp::json::{Edit, Object};
use sluice::mcp::{Frame, Kind, Member, Message, MessageId, Method, Outline, inputs};

/// Keys with the text of their values, in order and with duplicates.
type Members<'a> = Vec<(String, &'a str)>;

const BODIES: [&str; 3] = ["params", "result", "error"];
const READ: [(Member, &str); 7] = [
    (Member::Meta, "_meta"),
    (Member::Name, "name"),
    (Member::Arguments, "arguments"),
    (Member::InputRequests, "inputRequests"),
    (Member::RequestState, "requestState"),
    (Member::Result, "result"),
    (Member::Code, "code"),
];

pub(crate) fn check(input: &[u8]) {
    let parsed = Message::parse(Bytes::copy_from_slice(input));
    let message_id = Outline::of(input);
    let Some(text) =
        str::from_utf8(input).ok().filter(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
    else {
        return assert!(parsed.is_err(), "what is not JSON was accepted");
    };
    // serde_json gives the key `$serde_json::private::RawValue` a meaning of its own, so it is no judge there.
    if text.contains("RawValue") {
        return;
    }
    check_object(text);
    let items = match serde_json::from_str::<Vec<&RawValue>>(text) {
        Ok(batch) => batch.into_iter().map(RawValue::get).collect(),
        Err(_) => vec![text],
    };
    let Ok(message) = parsed else {
        // Half of a surrogate pair, or a number out of range, is reason enough.
        let is_sound = serde_json::from_str::<Value>(text).is_ok() && !items.is_empty();
        return assert!(!is_sound || items.iter().any(|item| kind(item).is_none()), "it was refused");
    };
    if let Message::One(frame) = &message {
        match frame.kind() {
            Kind::Request => assert_eq!(message_id, MessageId::Request(frame.raw_id().into())),
            Kind::Notification => {}
            _ => {
                assert!(frame.raw_id() == "null" || message_id == MessageId::Response(frame.raw_id().into()))
            }
        }
    }
    let frames: Vec<_> = message.into_frames().collect();
    assert_eq!(frames.iter().map(text_of).collect::<Vec<_>>(), items);
    frames.iter().for_each(check_edits);
}

/// `None` for what is no message, or one that parsers could read differently.
fn kind(text: &str) -> Option<Kind> {
    let top = members(text)?;
    let bodies: Vec<_> = BODIES.into_iter().filter_map(|key| Some((key, present(&top, key)?))).collect();
    let inner = bodies.iter().filter_map(|(_, body)| members(body));
    if ["id", "method"].iter().chain(&BODIES).any(|key| is_ambiguous(&top, key))
        || inner.into_iter().any(|body| is_ambiguous(&body, "inputRequests"))
        || present(&top, "id").is_some_and(|id| !id.starts_with(|c| matches!(c, '"' | '-' | '0'..='9')))
    {
        return None;
    }
    let body = match bodies[..] {
        [] => last(&top, "result").map(|_| "result"),
        [(key, _)] => Some(key),
        _ => return None,
    };
    match (last(&top, "method").map(serde_json::from_str::<String>), body) {
        (Some(Ok(_)), None | Some("params")) if present(&top, "id").is_some() => Some(Kind::Request),
        (Some(Ok(_)), None | Some("params")) => Some(Kind::Notification),
        (None, Some("result")) => Some(Kind::Result),
        (None, Some("error")) => Some(Kind::Error),
        _ => None,
    }
}

/// Holds every view of the frame to its bytes. Returns its members, and those of its body.
fn check_views(frame: &Frame) -> (Members<'_>, Option<Members<'_>>) {
    assert_eq!(Some(frame.kind()), kind(text_of(frame)));
    let top = members(text_of(frame)).unwrap();
    let body = BODIES.iter().find_map(|key| present(&top, key)).and_then(members);
    let method = last(&top, "method").map(|name| serde_json::from_str::<String>(name).unwrap());
    assert_eq!(frame.method_name().as_deref(), method.as_deref());
    assert_eq!(frame.method(), method.map_or(Method::Other, |name| Method::named(&name)));
    assert_eq!(frame.raw_id(), last(&top, "id").unwrap_or("null"));
    for (member, key) in READ {
        assert_eq!(frame.member(member), body.as_ref().and_then(|body| present(body, key)), "{key}");
    }
    if let Ok(inputs) = inputs::of(frame) {
        let entries = frame.member(Member::InputRequests).map(|text| members(text).unwrap());
        let found: Members<'_> = inputs.iter().map(|input| (input.key.clone(), input.entry())).collect();
        assert_eq!(found, entries.unwrap_or_default());
        for input in &inputs {
            let name = last(&members(input.entry()).unwrap(), "method").unwrap();
            assert_eq!(input.method, Method::named(&serde_json::from_str::<String>(name).unwrap()));
        }
    }
    (top, body)
}

fn check_edits(frame: &Frame) {
    let (top, body) = check_views(frame);
    let line = Frame::parse(frame.line()).unwrap();
    assert!(!text_of(&line).contains(['\r', '\n']));
    assert_eq!((line.kind(), line.method(), line.id()), (frame.kind(), frame.method(), frame.id()));

    if frame.kind() != Kind::Notification {
        assert_eq!(check_views(&frame.with_id("\"new\"")).0, edited(&top, &[("id", Some("\"new\""))]));
    }
    let Some(body) = body else { return };
    let beside_body = |top: &Members<'_>| {
        format!("{:?}", top.iter().filter(|(key, _)| !BODIES.contains(&&**key)).collect::<Vec<_>>())
    };
    let edits = [("_meta", Some("{\"a\":1}")), ("requestState", None), ("added", Some("[]"))];
    let changed = frame.with_members(&edits);
    let (new_top, new_body) = check_views(&changed);
    assert_eq!((beside_body(&new_top), new_body), (beside_body(&top), Some(edited(&body, &edits))));

    let (changed, mut expected) = (frame.with_member(Member::Name, "\"a longer name\""), body);
    expected
        .iter_mut()
        .rfind(|(key, _)| key == "name")
        .into_iter()
        .for_each(|name| name.1 = "\"a longer name\"");
    let (new_top, new_body) = check_views(&changed);
    assert_eq!((beside_body(&new_top), new_body), (beside_body(&top), Some(expected)));
}

/// Any object, whether or not it is a message.
fn check_object(text: &str) {
    let (object, expected) = (Object::parse(text), members(text));
    let found =
        object.as_ref().map(|object| object.members().map(|(key, value)| (key.into(), value)).collect());
    assert_eq!(found, expected);
    let Some((object, expected)) = object.zip(expected) else { return };
    assert_eq!(object.with(&[]), text);
    let edits = [("id", None), ("a", Some("1")), ("params", None)];
    assert_eq!(members(&object.with(&edits)), Some(edited(&expected, &edits)));
}

fn edited<'a>(members: &Members<'a>, edits: &[Edit<'a>]) -> Members<'a> {
    let new = |key: &str, old| edits.iter().find(|(name, _)| *name == key).map_or(Some(old), |edit| edit.1);
    let kept = members.iter().filter_map(|(key, old)| Some((key.clone(), new(key, *old)?)));
    let added = edits.iter().filter(|(key, _)| last(members, key).is_none());
    kept.chain(added.filter_map(|(key, value)| Some((key.to_string(), (*value)?)))).collect()
}

/// Whether `name` comes twice, or in a spelling that a lenient parser takes for it.
fn is_ambiguous(members: &Members<'_>, name: &str) -> bool {
    let fold = |key: &str| {
        let key = key.replace(['_', '-'], "").replace('ſ', "s").replace(['ı', 'İ'], "i");
        key.to_ascii_lowercase()
    };
    let alike: Vec<_> = members.iter().filter(|(key, _)| fold(key) == fold(name)).collect();
    alike.len() > 1 || alike.iter().any(|(key, _)| key != name)
}

fn last<'a>(members: &Members<'a>, name: &str) -> Option<&'a str> {
    members.iter().rfind(|(key, _)| key == name).map(|(_, value)| *value)
}

fn present<'a>(members: &Members<'a>, name: &str) -> Option<&'a str> {
    last(members, name).filter(|value| *value != "null")
}

fn text_of(frame: &Frame) -> &str {
    str::from_utf8(frame.bytes()).unwrap()
}

fn members(text: &str) -> Option<Members<'_>> {
    struct InOrder;

    impl<'de> Visitor<'de> for InOrder {
        type Value = Members<'de>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let entries = std::iter::from_fn(|| map.next_entry::<String, &RawValue>().transpose());
            entries.map(|entry| entry.map(|(key, value)| (key, value.get()))).collect()
        }
    }

    serde_json::Deserializer::from_str(text).deserialize_map(InOrder).ok()
}
