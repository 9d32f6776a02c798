//! The items that are both a response's output and the next request's input.

use serde_json::{Map, Value, json};

pub struct OpenAiResponses;

pub(super) fn write_call(id: &str, name: &str, input: &Map<String, Value>) -> Value {
    json!({"type": "function_call", "call_id": id, "name": name, "arguments": json!(input).to_string()})
}
