//! The shapes that requests and completions are both made of. Ollama's own API borrows them.

use serde_json::{Map, Value, json};

use crate::codec::chat::Chat;
use crate::codec::json::{items, object};
use crate::codec::tool_call::Call;
use crate::codec::turn::Turn;

pub struct OpenAiChat;

/// The system prompt as a message, and then the messages that `write_turn` makes of each turn.
pub(crate) fn write_messages(chat: &Chat<'_>, write_turn: impl Fn(&Turn<'_>) -> Vec<Value>) -> Vec<Value> {
    let system = chat.system.as_deref().map(|text| object! {"role": "system", "content": text});
    system.into_iter().chain(chat.turns.iter().flat_map(write_turn)).collect()
}

pub(crate) fn write_tool(function: Value) -> Value {
    object! {"type": "function", "function": function}
}

pub(super) fn write_tool_call(id: &str, name: &str, input: &Map<String, Value>) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": json!(input).to_string()}})
}

/// The calls of a provider's message. The first has those of the members `thinking` that the message has.
pub(crate) fn read_tool_calls(message: &Value, thinking: &[&str]) -> Option<Vec<Call>> {
    let read = |call: &Value| {
        // As Gemini's compatible endpoint has it.
        let signature = &call["extra_content"]["google"]["thought_signature"];
        Call::read(&call["id"], &call["function"]["name"], &call["function"]["arguments"], signature)
    };
    let mut calls = items(&message["tool_calls"]).map(read).collect::<Option<Vec<_>>>()?;
    if let Some(first) = calls.first_mut() {
        let present = thinking.iter().filter(|name| !message[name].is_null());
        first.thinking = present.map(|name| (name.to_string(), message[name].clone())).collect();
    }
    Some(calls)
}
