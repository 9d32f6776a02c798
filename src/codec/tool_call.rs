//! A tool call as a provider knows it, and as an MCP server does.
//!
//! Some providers sign a call, and refuse the next turn without the signature. Servers' SDKs may drop
//! `_meta`, but must return the id, so the signature travels in that and Sluice keeps nothing.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Map, Value, json};

use crate::domain::{Tool, ToolUse};

/// Between the provider's id and its state.
const STATE_MARK: &str = "__sluice__";
/// OpenAI's limit, which is the lowest.
const MAX_NAME_LENGTH: usize = 64;
const HASH_LENGTH: usize = 16;

pub struct Call {
    pub id: String,
    pub name: String,
    pub input: Map<String, Value>,
    /// Null if there is none. From a server it is untrusted: a format takes only what it expects.
    pub state: Value,
}

impl Call {
    /// From the members of a provider's reply. `None` if they make no call.
    pub fn read(id: &Value, name: &Value, input: &Value, state: &Value) -> Option<Self> {
        let input = match input {
            Value::Object(input) => input.clone(),
            Value::String(text) if !text.trim().is_empty() => serde_json::from_str(text).ok()?,
            Value::String(_) | Value::Null => Map::new(),
            _ => return None,
        };
        let id = id.as_str().filter(|id| !id.is_empty());
        let id = id.map_or_else(|| format!("call_{:032x}", rand::random::<u128>()), String::from);
        Some(Self { id, name: name.as_str()?.into(), input, state: state.clone() })
    }

    /// State goes back only to the model that gave it, since any other would refuse it.
    pub fn from_server(call: &ToolUse, model: &str) -> Self {
        let (id, state) = match unpack(&call.id) {
            Some((id, giver, state)) => (id, if giver == model { state } else { Value::Null }),
            None => (call.id.as_str(), Value::Null),
        };
        Self { id: id.into(), name: wire_name(&call.name), input: call.input.clone(), state }
    }

    pub fn for_server(self, tools: &[Tool], model: &str) -> ToolUse {
        let Self { mut id, name, input, state } = self;
        if !state.is_null() {
            id.push_str(STATE_MARK);
            BASE64_URL_SAFE_NO_PAD.encode_string(json!([model, state]).to_string(), &mut id);
        }
        let offered = tools.iter().find(|tool| wire_name(&tool.name) == name);
        ToolUse { id, name: offered.map_or(name, |tool| tool.name.clone()), input }
    }
}

fn unpack(packed: &str) -> Option<(&str, String, Value)> {
    let (id, rest) = packed.split_once(STATE_MARK)?;
    let (model, state) = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(rest).ok()?).ok()?;
    Some((id, model, state))
}

/// A name that every provider takes. MCP's may be longer, and have dots.
pub(super) fn wire_name(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if starts_well && name.len() <= MAX_NAME_LENGTH && name.chars().all(is_plain) {
        return name.into();
    }
    let plain = name.chars().map(|c| if is_plain(c) { c } else { '_' });
    let stem: String = plain.take(MAX_NAME_LENGTH - HASH_LENGTH - 2).collect();
    format!("_{stem}_{:0HASH_LENGTH$x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(name))
}
