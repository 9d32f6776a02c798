//! The HTTP headers in which a modern request mirrors parts of its body.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Frame, MAX_ID_BYTES, MODERN_VERSION, Member, Method, meta};

pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
pub(super) const PARAM_PREFIX: &str = "mcp-param-";

/// Sets the version, method and name headers from a modern request's body.
pub fn mirror(request: &Frame, headers: &mut HeaderMap) {
    for (name, text) in mirrored(request) {
        match text.as_deref().and_then(encode) {
            Some(value) => headers.insert(name, value),
            None => headers.remove(name),
        };
    }
}

/// The first mirrored header that is missing, or disagrees with the body.
pub fn mismatch(request: &Frame, headers: &HeaderMap) -> Option<HeaderName> {
    let differs = |(name, text): &(HeaderName, Option<String>)| {
        text.is_some() && headers.get(name).and_then(decode) != *text
    };
    mirrored(request).into_iter().find(differs).map(|(name, _)| name)
}

pub fn names_modern_version(headers: &HeaderMap) -> bool {
    headers.get(VERSION).is_some_and(|version| version.as_bytes() >= MODERN_VERSION.as_bytes())
}

/// The headers of every later request in the session that the result of `initialize` began.
pub fn of_session(id: Option<&HeaderValue>, result: &Frame) -> HeaderMap {
    let version = result.string(Member::ProtocolVersion).filter(|version| version.len() <= MAX_ID_BYTES);
    let version = version.and_then(|version| version.parse().ok());
    let headers = [(SESSION, id.map(detached)), (VERSION, version)];
    headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The headers that say who is asking, without those that describe one request.
pub fn of_sender(headers: &HeaderMap) -> HeaderMap {
    let passing = |name: &HeaderName| {
        [METHOD, NAME, LAST_EVENT_ID].contains(name) || name.as_str().starts_with(PARAM_PREFIX)
    };
    headers
        .iter()
        .filter(|(name, _)| !passing(name))
        .map(|(name, value)| (name.clone(), detached(value)))
        .collect()
}

/// A copy to keep. A value that was received holds on to its connection's whole read buffer.
pub fn detached(value: &HeaderValue) -> HeaderValue {
    HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone())
}

fn mirrored(request: &Frame) -> [(HeaderName, Option<String>); 3] {
    [
        (VERSION, request.meta().string(meta::PROTOCOL_VERSION).map(String::from)),
        (METHOD, request.method_name().map(String::from)),
        // The modern era has no `tasks/result`, so no rule names its subject.
        (NAME, request.subject().filter(|_| request.method() != Method::TaskResult).map(String::from)),
    ]
}

fn wrapped(text: &str) -> Option<&str> {
    text.strip_circumfix("=?base64?", "?=")
}

pub(super) fn encode(text: &str) -> Option<HeaderValue> {
    let plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && wrapped(text).is_none();
    if plain {
        text.parse().ok()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text)).parse().ok()
    }
}

pub(super) fn decode(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?;
    match wrapped(text) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_a_header_cannot_hold_is_wrapped() {
        assert_eq!(encode("us-west1").unwrap(), "us-west1");
        for text in ["a\r\nx-evil: 1", " padded", "नमस्ते", "=?base64?YQ==?="] {
            let value = encode(text).unwrap();
            assert_ne!(value.as_bytes(), text.as_bytes());
            assert_eq!(decode(&value).unwrap(), text);
        }
    }
}
