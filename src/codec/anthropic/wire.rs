//! The shapes that are in both requests and replies, each with its reader beside its writer.

use serde_json::{Map, Value, json};

use crate::domain::ToolMode;

pub struct Anthropic;

const TOOL_MODES: [(ToolMode, &str); 3] =
    [(ToolMode::Auto, "auto"), (ToolMode::Required, "any"), (ToolMode::None, "none")];

pub(super) fn write_tool_mode(mode: ToolMode) -> Option<&'static str> {
    TOOL_MODES.iter().find(|(known, _)| *known == mode).map(|(_, name)| *name)
}

pub(super) fn read_tool_mode(name: &str) -> Option<ToolMode> {
    TOOL_MODES.iter().find(|(_, known)| *known == name).map(|(mode, _)| *mode)
}

pub(super) fn write_text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

pub(super) fn write_call(id: &str, name: &str, input: &Map<String, Value>) -> Value {
    json!({"type": "tool_use", "id": id, "name": name, "input": input})
}
