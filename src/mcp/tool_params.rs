//! The `Mcp-Param-*` headers, in which a modern tool call mirrors some of its arguments.

use std::borrow::Cow;
use std::collections::HashMap;

use http::{HeaderMap, HeaderName};

use super::headers::{PARAM_PREFIX, decode, encode};
use super::json::{self, Object};
use super::{Frame, Member, Method};

const ANNOTATION: &str = "x-mcp-header";
/// Of all that is remembered for one server, which is thousands of annotations. The rest are ignored.
const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 16;
/// What a name, a key or a header takes besides its text.
const OVERHEAD: usize = 64;

/// Which arguments of which tools are mirrored, by their `x-mcp-header` annotations.
#[derive(Default)]
pub struct ToolParams {
    /// Each with the bytes that it takes.
    tools: HashMap<String, (Vec<Param>, usize)>,
    bytes: usize,
}

struct Param {
    path: Vec<String>,
    header: HeaderName,
}

impl ToolParams {
    /// Notes the annotations on one page of `tools/list`.
    pub fn learn(&mut self, page: &Frame) {
        let tools = Object::or_empty(page.body()).get("tools").unwrap_or("[]");
        for tool in json::items(tools).unwrap_or_default() {
            let tool = Object::or_empty(Some(tool));
            let Some(name) = tool.string("name") else { continue };
            self.bytes -= self.tools.remove(name.as_ref()).map_or(0, |(_, bytes)| bytes);
            let (mut params, mut bytes) = (Vec::new(), name.len() + OVERHEAD);
            let mut keep = |path: &[&str], header: HeaderName| {
                let texts = path.iter().copied().chain([header.as_str()]);
                let more: usize = texts.map(|text| text.len() + OVERHEAD).sum();
                if self.bytes + bytes + more <= MAX_BYTES {
                    bytes += more;
                    params.push(Param { path: path.iter().map(ToString::to_string).collect(), header });
                }
            };
            find_annotations(tool.get("inputSchema").unwrap_or_default(), &[], &mut keep);
            if !params.is_empty() {
                self.bytes += bytes;
                self.tools.insert(name.into(), (params, bytes));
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
        let params =
            tool.and_then(|tool| self.tools.get(tool.as_ref())).into_iter().flat_map(|(params, _)| params);
        params.map(|Param { path, header }| {
            let arguments = request.member(Member::Arguments);
            let found = path.iter().fold(arguments, |value, key| Object::parse(value?)?.get(key));
            (header, found.filter(|value| *value != "null"))
        })
    }
}

fn find_annotations(schema: &str, path: &[&str], found: &mut impl FnMut(&[&str], HeaderName)) {
    // Each level reads all of its text again, and most schemas have none.
    if memchr::memmem::find(schema.as_bytes(), ANNOTATION.as_bytes()).is_none() {
        return;
    }
    let Some((name, properties)) =
        Object::parse(schema).map(|schema| (schema.string(ANNOTATION), schema.get("properties")))
    else {
        return;
    };
    if let Some(header) = name.and_then(|name| format!("{PARAM_PREFIX}{name}").parse().ok()) {
        found(path, header);
    }
    if path.len() < MAX_DEPTH {
        for (key, property) in Object::or_empty(properties).members() {
            find_annotations(property, &[path, &[key]].concat(), found);
        }
    }
}

fn text_of(value: &str) -> Cow<'_, str> {
    json::string(value).unwrap_or(value.into())
}
