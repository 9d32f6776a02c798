//! A tool call as a provider knows it, and as an MCP server does.
//!
//! Some providers refuse the next turn without the signature or the thinking that came with a call. Servers'
//! SDKs may drop `_meta`, but must return the id, so those travel in that and Sluice keeps nothing.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Map, Value, json};

use super::seal::Seal;
use crate::domain::{Tool, ToolUse};
use crate::limits::json_cost;

/// Between the provider's id and its state.
const STATE_MARK: &str = "__sluice__";
/// OpenAI's limit, which is the lowest.
const MAX_NAME_LENGTH: usize = 64;
const HASH_LENGTH: usize = 16;

pub struct Call {
    pub id: String,
    pub name: String,
    pub input: Map<String, Value>,
    /// What the provider signed, or null. From a server it is untrusted: a format takes only what it expects.
    pub state: Value,
    /// Members of its message that hold thinking which nobody signed.
    pub thinking: Map<String, Value>,
}

impl Call {
    /// From the members of a provider's reply. `None` if they make no call.
    pub fn read(id: &Value, name: &Value, input: &Value, state: &Value) -> Option<Self> {
        let input = match input {
            Value::Object(input) => input.clone(),
            Value::String(text) if !text.trim().is_empty() => json_cost::parse(text.as_bytes())?,
            Value::String(_) | Value::Null => Map::new(),
            _ => return None,
        };
        let id = id.as_str().filter(|id| !id.is_empty());
        let id = id.map_or_else(|| format!("call_{:032x}", rand::random::<u128>()), String::from);
        Some(Self { id, name: name.as_str()?.into(), input, state: state.clone(), thinking: Map::new() })
    }

    /// State goes back only to the model that gave it, since any other would refuse it.
    pub fn from_server(call: &ToolUse, model: &str, seal: &Seal) -> Self {
        let (id, packed) = call.id.split_once(STATE_MARK).unwrap_or((&call.id, ""));
        let (state, thinking) = unpack(packed, model, seal).unwrap_or_default();
        Self { id: id.into(), name: wire_name(&call.name), input: call.input.clone(), state, thinking }
    }

    pub fn for_server(self, tools: &[Tool], model: &str, seal: &Seal) -> ToolUse {
        let Self { mut id, name, input, state, thinking } = self;
        let thinking = Some(thinking).filter(|thinking| !thinking.is_empty());
        let sealed = thinking.and_then(|thinking| seal.close(Value::from(thinking).to_string().into()));
        if !state.is_null() || sealed.is_some() {
            id.push_str(STATE_MARK);
            BASE64_URL_SAFE_NO_PAD.encode_string(json!([model, state]).to_string(), &mut id);
        }
        if let Some(sealed) = sealed {
            id.push_str(STATE_MARK);
            BASE64_URL_SAFE_NO_PAD.encode_string(sealed, &mut id);
        }
        let offered = tools.iter().find(|tool| wire_name(&tool.name) == name);
        ToolUse { id, name: offered.map_or(name, |tool| tool.name.clone()), input }
    }
}

fn unpack(packed: &str, model: &str, seal: &Seal) -> Option<(Value, Map<String, Value>)> {
    let (signed, sealed) = packed.split_once(STATE_MARK).unwrap_or((packed, ""));
    let signed = BASE64_URL_SAFE_NO_PAD.decode(signed).ok()?;
    // The prompt's own count of values did not see these, and a provider's state is mostly long texts.
    (!json_cost::has_more_values(&signed, 16 + signed.len() / 64)).then_some(())?;
    let (giver, state): (String, Value) = serde_json::from_slice(&signed).ok()?;
    let open = || serde_json::from_slice(seal.open(&mut BASE64_URL_SAFE_NO_PAD.decode(sealed).ok()?)?).ok();
    (giver == model).then(|| (state, open().unwrap_or_default()))
}

/// A name that every provider takes. MCP's may be longer, and have dots.
pub(super) fn wire_name(name: &str) -> String {
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if starts_well && name.len() <= MAX_NAME_LENGTH && name.chars().all(is_plain) {
        return name.into();
    }
    let plain = name.chars().map(|c| if is_plain(c) { c } else { '_' });
    let stem: String = plain.take(MAX_NAME_LENGTH - HASH_LENGTH - 2).collect();
    format!("_{stem}_{:0HASH_LENGTH$x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(name))
}

/// An id that every provider takes, for the call at this place in a conversation.
pub(super) fn wire_id(place: usize) -> String {
    format!("c{place:08}")
}

pub(super) fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}
