//! What a call asks the server for. Both ends derive the same bytes from it, so each can check the other.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::Api;
use crate::message::Era;

pub(crate) const SMALL: usize = 200;
pub(crate) const MIB: usize = 1 << 20;

const PROSE: &str = "The lock keeper opens the upper gate, and the water finds its level. ";
const SOURCE_CODE: &str = "\tif (path == \"C:\\\\tmp\") {\n\t\tlog(\"\\\"ok\\\"\\n\");\r\n\t}\n";
const SCRIPTS: &str = "水門を開く。Шлюз открыт. बाँध खुला है। Écluse 🌊 ";
/// Within the 128 levels that common parsers accept.
const DEPTH: usize = 100;
const MAX_TOKENS: usize = 100;
/// The `echo` model repeats four bytes for each token.
const ECHOED_BYTES: usize = MAX_TOKENS * 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Work {
    pub(crate) shape: Shape,
    /// In bytes, but for `Tools`, which counts tools.
    pub(crate) size: usize,
    pub(crate) reply: Reply,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Shape {
    Text,
    Escapes,
    NonAscii,
    Base64,
    Deep,
    /// A page of `tools/list`.
    Tools,
    /// The request is large, and the result small.
    Request,
    /// The server asks for a completion of a prompt of this size.
    Prompt,
    /// The same, as the input of a modern task.
    Task,
    /// The same, in this API at the direct door on this port.
    Direct(Api, u16),
    /// The agent asks the server for the completion.
    Inverted,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Reply {
    Json,
    Sse,
}

impl Work {
    pub(crate) const fn json(shape: Shape, size: usize) -> Self {
        Self { shape, size, reply: Reply::Json }
    }

    pub(crate) fn result(self, era: Era) -> Value {
        let text = |text: String| json!({"content": [{"type": "text", "text": text}]});
        let result = match self.shape {
            Shape::Text => text(repeat(PROSE, self.size)),
            Shape::Escapes => text(repeat(SOURCE_CODE, self.size)),
            Shape::NonAscii => text(repeat(SCRIPTS, self.size)),
            Shape::Base64 => {
                json!({"content": [{"type": "image", "mimeType": "image/png", "data": base64(self.size)}]})
            }
            Shape::Deep => json!({"content": [], "structuredContent": {"trees": trees(self.size)}}),
            Shape::Tools => return listing(era, (0..self.size).map(tool).collect()),
            Shape::Inverted => return complete(era, Self { size: SMALL, ..self }.completion()),
            Shape::Request | Shape::Prompt | Shape::Task | Shape::Direct(..) => text(repeat(PROSE, SMALL)),
        };
        complete(era, result)
    }

    pub(crate) fn upload(self) -> Option<Value> {
        (self.shape == Shape::Request).then(|| repeat(PROSE, self.size).into())
    }

    /// The parameters of the sampling request, or the body for the direct door.
    pub(crate) fn prompt(self) -> Option<Value> {
        let text = || {
            let rest =
                repeat(&[PROSE, SOURCE_CODE, SCRIPTS].concat(), self.size.saturating_sub(ECHOED_BYTES));
            self.echoed() + &rest
        };
        match self.shape {
            Shape::Prompt | Shape::Task | Shape::Inverted => {
                let content = json!({"type": "text", "text": text()});
                Some(json!({"messages": [{"role": "user", "content": content}], "maxTokens": MAX_TOKENS}))
            }
            Shape::Direct(api, _) => Some(api.body(text(), MAX_TOKENS)),
            _ => None,
        }
    }

    /// What the `echo` model says to the prompt.
    pub(crate) fn answer(self) -> String {
        format!("[echo, not a model] {}", self.echoed())
    }

    /// The answer as a `CreateMessage` result.
    pub(crate) fn completion(self) -> Value {
        let content = json!({"type": "text", "text": self.answer()});
        json!({"role": "assistant", "content": content, "model": "echo", "stopReason": "endTurn"})
    }

    fn echoed(self) -> String {
        repeat(PROSE, self.size.min(ECHOED_BYTES))
    }
}

pub(crate) fn listing(era: Era, tools: Vec<Value>) -> Value {
    match era {
        Era::Legacy => json!({"tools": tools}),
        Era::Modern => complete(era, json!({"tools": tools, "ttlMs": 0, "cacheScope": "private"})),
    }
}

pub(crate) fn complete(era: Era, mut result: Value) -> Value {
    if era == Era::Modern {
        result["resultType"] = "complete".into();
    }
    result
}

/// Text that takes about `bytes` as JSON.
fn repeat(unit: &str, bytes: usize) -> String {
    let written = Value::from(unit).to_string().len() - r#""""#.len();
    let mut text = unit.repeat(bytes.div_ceil(written));
    text.truncate(text.floor_char_boundary(bytes * unit.len() / written));
    text
}

fn base64(bytes: usize) -> String {
    let scrambled = |index: usize| (index as u32).wrapping_mul(0x9E37_79B9).to_be_bytes()[0];
    BASE64_STANDARD.encode((0..bytes / 4 * 3).map(scrambled).collect::<Vec<_>>())
}

fn trees(bytes: usize) -> Vec<Value> {
    let tree = (0..DEPTH / 2).fold(Value::Null, |inner, level| json!({"level": level, "in": [inner, true]}));
    vec![tree.clone(); bytes.div_ceil(tree.to_string().len())]
}

fn tool(number: usize) -> Value {
    let properties = json!({
        "query": {"type": "string", "description": PROSE},
        "limit": {"type": "integer", "minimum": 1, "maximum": 100},
        "order": {"type": "string", "enum": ["newest", "oldest", "relevance"]},
    });
    json!({
        "name": format!("search_{number}"),
        "description": repeat(PROSE, SMALL),
        "inputSchema": {"type": "object", "properties": properties, "required": ["query"]},
    })
}
