//! The shapes that are in both requests and replies, each with its reader beside its writer.

use serde_json::{Map, Value, json};

use crate::domain::ToolMode;

pub struct Gemini;

pub(super) const JSON: &str = "application/json";

pub(super) fn write_tool_mode(mode: ToolMode) -> &'static str {
    match mode {
        ToolMode::Auto => "AUTO",
        ToolMode::Required => "ANY",
        ToolMode::None => "NONE",
    }
}

pub(super) fn read_tool_mode(name: &str) -> Option<ToolMode> {
    match name.to_ascii_uppercase().as_str() {
        "AUTO" | "VALIDATED" | "MODE_UNSPECIFIED" => Some(ToolMode::Auto),
        "ANY" => Some(ToolMode::Required),
        "NONE" => Some(ToolMode::None),
        _ => None,
    }
}

pub(super) fn write_call(id: &str, name: &str, input: &Map<String, Value>) -> Value {
    json!({"id": id, "name": name, "args": input})
}
