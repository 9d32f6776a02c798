//! The HTTP headers in which a modern request mirrors parts of its body.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::json::{self, Object};
use super::{Frame, Member, Method, meta};

pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const PARAM_PREFIX: &str = "mcp-param-";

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

/// The headers of every later request in the session that the result of `initialize` began.
pub fn of_session(id: Option<&HeaderValue>, result: &Frame) -> HeaderMap {
    let version = result.string(Member::ProtocolVersion).and_then(|version| version.parse().ok());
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

/// Which arguments of which tools are mirrored, by their `x-mcp-header` annotations.
#[derive(Default)]
pub struct ToolParams(HashMap<String, Vec<Param>>);

struct Param {
    path: Vec<String>,
    header: HeaderName,
}

impl ToolParams {
    const MAX_TOOLS: usize = 65_536;
    const MAX_DEPTH: usize = 16;

    /// Notes the annotations on one page of `tools/list`.
    pub fn learn(&mut self, page: &Frame) {
        let tools = Object::or_empty(page.body()).get("tools").unwrap_or("[]");
        for tool in json::items(tools).unwrap_or_default() {
            let tool = Object::or_empty(Some(tool));
            let Some(name) = tool.string("name") else { continue };
            let mut params = Vec::new();
            Self::collect(&Object::or_empty(tool.get("inputSchema")), &[], &mut params);
            self.0.remove(name.as_ref());
            if !params.is_empty() && self.0.len() < Self::MAX_TOOLS {
                self.0.insert(name.into(), params);
            }
        }
    }

    /// Sets the `Mcp-Param-*` headers of a tool call.
    pub fn mirror(&self, request: &Frame, headers: &mut HeaderMap) {
        for (header, value) in self.arguments(request) {
            headers
                .extend(value.and_then(|value| encode(&text_of(value))).map(|value| (header.clone(), value)));
        }
    }

    /// The first `Mcp-Param-*` header of a tool call that is missing, or disagrees with the body.
    pub fn mismatch(&self, request: &Frame, headers: &HeaderMap) -> Option<HeaderName> {
        let agrees = |(header, value): &(&HeaderName, Option<&str>)| match (headers.get(*header), value) {
            (Some(sent), Some(value)) => decode(sent).is_some_and(|sent| {
                // 42 and 42.0 are the same number.
                sent == text_of(value) || value.strip_suffix(".0") == Some(&sent)
            }),
            (sent, value) => sent.is_none() && value.is_none(),
        };
        self.arguments(request).find(|argument| !agrees(argument)).map(|(header, _)| header.clone())
    }

    /// Each mirrored argument's header, and its JSON unless it is absent or null.
    fn arguments<'a>(
        &'a self,
        request: &'a Frame,
    ) -> impl Iterator<Item = (&'a HeaderName, Option<&'a str>)> {
        let tool = request.subject().filter(|_| request.method() == Method::CallTool);
        tool.and_then(|tool| self.0.get(tool.as_ref())).into_iter().flatten().map(|Param { path, header }| {
            let arguments = request.member(Member::Arguments);
            let found = path.iter().fold(arguments, |value, key| Object::parse(value?)?.get(key));
            (header, found.filter(|value| *value != "null"))
        })
    }

    fn collect(schema: &Object<'_>, path: &[String], params: &mut Vec<Param>) {
        let header =
            schema.string("x-mcp-header").and_then(|name| format!("{PARAM_PREFIX}{name}").parse().ok());
        params.extend(header.map(|header| Param { path: path.to_vec(), header }));
        if path.len() < Self::MAX_DEPTH {
            for (key, property) in Object::or_empty(schema.get("properties")).members() {
                Self::collect(&Object::or_empty(Some(property)), &[path, &[key.to_owned()]].concat(), params);
            }
        }
    }
}

fn text_of(value: &str) -> Cow<'_, str> {
    json::string(value).unwrap_or(value.into())
}

fn wrapped(text: &str) -> Option<&str> {
    text.strip_circumfix("=?base64?", "?=")
}

fn encode(text: &str) -> Option<HeaderValue> {
    let plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && wrapped(text).is_none();
    if plain {
        text.parse().ok()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text)).parse().ok()
    }
}

fn decode(value: &HeaderValue) -> Option<String> {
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
