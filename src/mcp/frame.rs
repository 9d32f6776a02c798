//! A message's bytes, with what one pass over them found.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::json::{self, Edit, Object};
use super::layout::{Layout, Span};
use super::{Id, Member, Method, Unreadable, with_guard};

/// A frame is many times the size of the shortest message.
const MAX_BATCH: usize = 1024;

/// Decided by a message's shape, never by its method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Request,
    Notification,
    Result,
    Error,
}

/// One JSON-RPC message that every parser reads the same way.
#[derive(Clone)]
pub struct Frame(Arc<Parsed>);

/// Behind a pointer, since frames are moved through many futures, and each move would copy it.
struct Parsed {
    bytes: Bytes,
    layout: Layout,
    kind: Kind,
    method: Method,
    /// For an edited frame, the bytes that were received. See [`Frame::guard_copy`].
    original: Option<Bytes>,
}

/// What a body, a line or an event holds.
#[derive(Debug)]
pub enum Message {
    One(Frame),
    Batch(Vec<Frame>),
}

impl Message {
    pub fn parse(bytes: Bytes) -> Result<Self, Unreadable> {
        if bytes.trim_ascii_start().first() != Some(&b'[') {
            return Frame::parse(bytes).map(Self::One);
        }
        let text = simdutf8::basic::from_utf8(&bytes).map_err(|_| Unreadable::Encoding)?;
        let items = json::items(text).ok_or_else(|| match Unreadable::diagnose(text) {
            Unreadable::Shape => Unreadable::LongBatch(MAX_BATCH),
            other => other,
        })?;
        if items.is_empty() {
            return Err(Unreadable::Shape);
        }
        if items.len() > MAX_BATCH {
            return Err(Unreadable::LongBatch(MAX_BATCH));
        }
        let frames = items.iter().map(|item| Frame::parse(bytes.slice_ref(item.as_bytes())));
        frames.collect::<Result<_, _>>().map(Self::Batch)
    }

    pub fn into_frames(self) -> impl Iterator<Item = Frame> {
        let (one, batch) = match self {
            Self::One(frame) => (Some(frame), Vec::new()),
            Self::Batch(frames) => (None, frames),
        };
        one.into_iter().chain(batch)
    }
}

impl Frame {
    pub fn parse(bytes: Bytes) -> Result<Self, Unreadable> {
        Self::parse_edit_of(bytes, None)
    }

    fn parse_edit_of(bytes: Bytes, original: Option<Bytes>) -> Result<Self, Unreadable> {
        let text = simdutf8::basic::from_utf8(&bytes).map_err(|_| Unreadable::Encoding)?;
        let layout = Layout::scan(text)?;
        let id = layout.id.range().map(|range| &text[range]).filter(|id| *id != "null");
        if id.is_some_and(|id| id.starts_with(['{', '[', 't', 'f'])) {
            return Err(Unreadable::Shape);
        }
        let name = layout.method.range().map(|range| json::string(&text[range]).ok_or(Unreadable::Shape));
        let name = name.transpose()?;
        let kind = match (&name, layout.body_key) {
            (Some(_), Some("params") | None) if id.is_some() => Kind::Request,
            (Some(_), Some("params") | None) => Kind::Notification,
            (None, Some("result")) => Kind::Result,
            (None, Some("error")) => Kind::Error,
            _ => return Err(Unreadable::Shape),
        };
        let method = name.map_or(Method::Other, |name| Method::named(&name));
        let mut subjects = Member::SUBJECTS.into_iter().zip(layout.has_lookalike);
        if let Some((subject, true)) = subjects.find(|(member, _)| Some(*member) == method.subject()) {
            return Err(Unreadable::Ambiguous(subject.into()));
        }
        Ok(Self(Arc::new(Parsed { bytes, layout, kind, method, original })))
    }

    /// For text that Sluice put together from valid parts. Should a part be wrong all the same, the
    /// peer gets an error, and the process lives.
    pub(super) fn built(text: String) -> Self {
        Self::or_fault(Self::parse(text.into()))
    }

    fn edited(&self, text: String) -> Self {
        Self::or_fault(Self::parse_edit_of(self.guard_copy(text.into()), Some(self.original().clone())))
    }

    fn or_fault(parsed: Result<Self, Unreadable>) -> Self {
        const FAULT: &str = r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32603,"message":"Sluice built a malformed message."}}"#;
        parsed.unwrap_or_else(|_| {
            Self(Arc::new(Parsed {
                bytes: Bytes::from_static(FAULT.as_bytes()),
                layout: Layout::default(),
                kind: Kind::Error,
                method: Method::Other,
                original: None,
            }))
        })
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0.bytes
    }

    /// The same frame, with `guard` alive for as long as its bytes or any edit of them is.
    pub fn with_guard(&self, guard: impl Send + 'static) -> Self {
        let bytes = with_guard(self.0.bytes.clone(), guard);
        Self(Arc::new(Parsed { bytes, layout: self.0.layout.clone(), original: None, ..*self.0 }))
    }

    /// Makes a copy keep alive the bytes that were received, whose memory permit covers it too.
    pub fn guard_copy(&self, copy: Vec<u8>) -> Bytes {
        with_guard(copy, self.original().clone())
    }

    /// `part` of this frame's text, as bytes that share its memory.
    pub fn share(&self, part: &str) -> Bytes {
        self.0.bytes.slice_ref(part.as_bytes())
    }

    /// The bytes with line breaks, which JSON allows only between tokens, turned into spaces.
    pub fn line(&self) -> Bytes {
        if memchr::memchr2(b'\n', b'\r', &self.0.bytes).is_none() {
            return self.0.bytes.clone();
        }
        let spaced = self.0.bytes.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte });
        self.guard_copy(spaced.collect())
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    pub fn is_response(&self) -> bool {
        matches!(self.0.kind, Kind::Result | Kind::Error)
    }

    pub fn method(&self) -> Method {
        self.0.method
    }

    pub fn method_name(&self) -> Option<Cow<'_, str>> {
        json::string(self.slice(self.0.layout.method)?)
    }

    /// The id as JSON, exactly as it came; `null` if there is none.
    pub fn raw_id(&self) -> &str {
        self.slice(self.0.layout.id).unwrap_or("null")
    }

    pub fn id(&self) -> Id {
        Id::new(self.raw_id())
    }

    /// A member of `params`, `result` or `error`, as JSON. Null counts as absent.
    pub fn member(&self, member: Member) -> Option<&str> {
        self.slice(self.0.layout.members[member as usize]).filter(|value| *value != "null")
    }

    pub fn string(&self, member: Member) -> Option<Cow<'_, str>> {
        json::string(self.member(member)?)
    }

    pub fn meta(&self) -> Object<'_> {
        Object::or_empty(self.member(Member::Meta))
    }

    pub fn error_code(&self) -> Option<i32> {
        self.member(Member::Code).filter(|_| self.0.kind == Kind::Error)?.parse().ok()
    }

    /// What a request is about: a tool's or a prompt's name, a resource's URI, or a task's id.
    pub fn subject(&self) -> Option<Cow<'_, str>> {
        self.string(self.0.method.subject()?)
    }

    /// All of `params`, `result` or `error`.
    pub fn body(&self) -> Option<&str> {
        self.slice(self.0.layout.body)
    }

    /// All of `result`, if this is one.
    pub fn result(&self) -> Option<&str> {
        self.body().filter(|_| self.0.kind == Kind::Result)
    }

    /// Whether this is the response to `request`. A server that could not read the id answers with none.
    pub fn answers(&self, request: &Self) -> bool {
        let (own, asked) = (self.raw_id(), request.raw_id());
        self.is_response()
            && (own == asked || Id::is_echo(own, asked) || (self.0.kind == Kind::Error && own == "null"))
    }

    pub fn with_id(&self, id: &str) -> Self {
        self.splice(self.0.layout.id, id)
            .unwrap_or_else(|| self.edited(self.object().with(&[("id", Some(id))])))
    }

    /// Replaces a member that is present, without parsing again.
    pub fn with_member(&self, member: Member, value: &str) -> Self {
        self.splice(self.0.layout.members[member as usize], value).unwrap_or_else(|| self.clone())
    }

    /// Adds, replaces or removes members of `params` or `result`.
    pub fn with_members(&self, edits: &[Edit<'_>]) -> Self {
        self.with_body(&Object::or_empty(self.body()).with(edits))
    }

    /// Replaces all of `params` or `result`.
    pub fn with_body(&self, body: &str) -> Self {
        let (text, old) = (self.text(), self.0.layout.body.range());
        self.edited(match old {
            Some(old) => [&text[..old.start], body, &text[old.end..]].concat(),
            None => self.object().with(&[("params", Some(body))]),
        })
    }

    fn original(&self) -> &Bytes {
        self.0.original.as_ref().unwrap_or(&self.0.bytes)
    }

    fn text(&self) -> &str {
        simdutf8::basic::from_utf8(&self.0.bytes).unwrap_or_default()
    }

    fn object(&self) -> Object<'_> {
        Object::or_empty(Some(self.text()))
    }

    fn slice(&self, span: Span) -> Option<&str> {
        simdutf8::basic::from_utf8(self.0.bytes.get(span.range()?)?).ok()
    }

    fn splice(&self, span: Span, value: &str) -> Option<Self> {
        let old = span.range()?;
        let bytes = self
            .guard_copy([&self.0.bytes[..old.start], value.as_bytes(), &self.0.bytes[old.end..]].concat());
        let mut layout = self.0.layout.clone();
        layout.shift(&old, value.len());
        Some(Self(Arc::new(Parsed { bytes, layout, original: Some(self.original().clone()), ..*self.0 })))
    }
}

/// Leaves out the bytes, which may hold a prompt.
impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Frame({:?}, {:?}, {} bytes)", self.0.kind, self.0.method, self.0.bytes.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Frame, Unreadable> {
        Frame::parse(Bytes::copy_from_slice(text.as_bytes()))
    }

    #[test]
    fn the_shape_decides_the_kind() {
        for (text, kind) in [
            (r#"{"id":0,"method":"x"}"#, Kind::Request),
            (r#"{"id":null,"method":"x","params":[1]}"#, Kind::Notification),
            (r#"{"result":null,"id":"7"}"#, Kind::Result),
            (r#"{"id":1,"error":null,"result":{"text":"\ud83d"}}"#, Kind::Result),
            (r#"{"id":1,"result":null,"error":{"code":1}}"#, Kind::Error),
        ] {
            assert_eq!(parse(text).unwrap().kind(), kind, "{text}");
        }
    }

    #[test]
    fn escapes_do_not_hide_a_method() {
        let frame = parse(r#"{"id":1,"\u006dethod":"sampling\/create\u004dessage"}"#).unwrap();
        assert_eq!(frame.method(), Method::CreateMessage);
    }

    #[test]
    fn what_parsers_would_disagree_on_is_unreadable() {
        for (text, key) in [
            (r#"{"id":1,"method":"ping","method":"sampling/createMessage"}"#, "method"),
            (r#"{"id":1,"method":"ping","Method":"sampling/createMessage"}"#, "method"),
            (r#"{"id":1,"result":{},"reſult":{}}"#, "result"),
            (r#"{"id":1,"result":{"inputRequests":{},"inputRequests":{}}}"#, "inputRequests"),
            (r#"{"id":1,"result":{"input_requests":{}}}"#, "inputRequests"),
        ] {
            assert_eq!(parse(text).unwrap_err(), Unreadable::Ambiguous(key), "{text}");
        }
        for text in [r#"{"id":1,"method":"x","result":{}}"#, r#"{"id":1,"method":["x"]}"#, r#"{"id":1}"#, "7"]
        {
            assert_eq!(parse(text).unwrap_err(), Unreadable::Shape, "{text}");
        }
        std::assert_matches!(
            parse(r#"{"id":1,"result":{}}{"id":2,"method":"x"}"#),
            Err(Unreadable::Syntax { .. })
        );
    }

    #[test]
    fn parts_are_still_found_after_a_splice() {
        let frame = parse(r#"{"params":{"_meta":{},"name":"t"},"id":1,"method":"tools/call"}"#).unwrap();
        let edited = frame.with_member(Member::Meta, r#"{"a":1}"#).with_id("9007199254740993");
        let expected =
            r#"{"params":{"_meta":{"a":1},"name":"t"},"id":9007199254740993,"method":"tools/call"}"#;
        assert_eq!(edited.bytes(), expected.as_bytes());
        assert_eq!(edited.meta().get("a"), Some("1"));
        assert_eq!(edited.subject().unwrap(), "t");
        assert_eq!(edited.method_name().unwrap(), "tools/call");
    }
}
