//! A change of an entry, for people to read. Any value that the user wrote may be a secret, so a value is
//! shown only where it is known not to be one.

use serde_json::Value;
use url::Url;

use super::entry::{self, Entry, TRANSPORT_KEYS, URL_KEYS, URL_VARIABLE};

const HIDDEN: &str = "***";
/// Some services put a key in the path, so only these are taken for harmless.
const USUAL_SEGMENTS: [&str; 6] = ["", "mcp", "api", "v1", "v2", "stream"];
/// The flags of Sluice's whose value is a URL.
const URL_FLAGS: [&str; 3] = ["--base-url", "--nats", "--upstream"];

/// The lines that go, each with `-`, and those that come, each with `+`.
pub(super) fn changed_lines(old: &Entry, new: &Entry) -> Vec<String> {
    let only_in = |sign: char, one: &Entry, other: &Entry| {
        let mut lines = Vec::new();
        for (key, value) in one.iter().filter(|(key, value)| other.get(*key) != Some(value)) {
            let Value::Object(members) = value else {
                lines.push(format!("{sign} {key}: {}", shown(one, key, value)));
                continue;
            };
            let is_changed = |(name, value): &(&String, &Value)| {
                other.get(key).and_then(|all| all.get(name)) != Some(value)
            };
            lines.extend(members.iter().filter(is_changed).map(|(name, value)| {
                match (name.as_str(), value.as_str()) {
                    (URL_VARIABLE, Some(url)) => format!("{sign} {key}.{name}: {}", shown_url(url)),
                    (_, Some("")) => format!("{sign} {key}.{name}: \"\""),
                    _ => format!("{sign} {key}.{name}: {HIDDEN}"),
                }
            }));
        }
        lines
    };
    [only_in('-', old, new), only_in('+', new, old)].concat()
}

/// The URL, if no part of it can be a key.
pub(super) fn public_url(text: &str) -> Option<&str> {
    let url = Url::parse(text).ok().filter(|_| !text.contains(['?', '#', '@', '$']))?;
    let mut segments = url.path_segments().into_iter().flatten();
    (url.has_host() && segments.all(|segment| USUAL_SEGMENTS.contains(&segment))).then_some(text)
}

fn shown_url(text: &str) -> String {
    let origin = || {
        Some(Url::parse(text).ok().filter(|_| !text.contains('$'))?.origin()).filter(url::Origin::is_tuple)
    };
    match public_url(text) {
        Some(url) => url.into(),
        None => origin().map_or(HIDDEN.into(), |origin| format!("{}/{HIDDEN}", origin.ascii_serialization())),
    }
}

fn shown(entry: &Entry, key: &str, value: &Value) -> String {
    match (key, value.as_str()) {
        ("args", _) if entry::is_wrapped(entry) => wrapped_args(entry),
        ("env_vars", _) => {
            entry::list(entry, key).iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
        }
        ("command", Some(program)) => program.into(),
        (_, Some(transport)) if TRANSPORT_KEYS.contains(&key) => transport.into(),
        (_, Some(url)) if URL_KEYS.contains(&key) => shown_url(url),
        _ => HIDDEN.into(),
    }
}

/// Sluice's own arguments, and the server's program without its arguments.
fn wrapped_args(entry: &Entry) -> String {
    let (own, command) = entry::split_args(entry);
    let mut words: Vec<String> = Vec::new();
    for word in own.iter().filter_map(Value::as_str) {
        let is_url =
            word.contains("://") || words.last().is_some_and(|flag| URL_FLAGS.contains(&flag.as_str()));
        words.push(if is_url { shown_url(word) } else { word.into() });
    }
    if let Some((Value::String(program), args)) = command.split_first() {
        words.extend(["--".into(), program.clone()]);
        words.extend(args.first().map(|_| HIDDEN.into()));
    }
    words.join(" ")
}
