//! MCP messages for scripted peers.

use serde_json::{Value, json};

pub(crate) const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub(crate) const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub(crate) const VERSION: &str = "io.modelcontextprotocol/protocolVersion";

pub(crate) fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

pub(crate) fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

pub(crate) fn result(id: impl Into<Value>, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "result": result})
}

pub(crate) fn error(id: impl Into<Value>, code: i32) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "error": {"code": code, "message": "no"}})
}

pub(crate) fn call(id: impl Into<Value>) -> Value {
    request(id, "tools/call", json!({"name": "work", "arguments": {}}))
}

pub(crate) fn cancelled(id: impl Into<Value>) -> Value {
    notification("notifications/cancelled", json!({"requestId": id.into()}))
}

/// A modern server's result of `server/discover`.
pub(crate) fn discovered() -> Value {
    json!({"supportedVersions": ["2026-07-28"], "capabilities": {}})
}

pub(crate) fn done() -> Value {
    json!({"content": [{"type": "text", "text": "done"}]})
}

/// Checks that this is the result of `done`, and returns the notice that Sluice added to it.
#[track_caller]
pub(crate) fn assert_done(result: &Value) -> Option<String> {
    let mut result = result.clone();
    let is_notice = |block: &mut Value| block["text"].as_str().unwrap().starts_with("Note from Sluice: ");
    let notice = result["content"].as_array_mut().unwrap().pop_if(is_notice);
    assert_eq!(result, done());
    notice.map(|block| block["text"].as_str().unwrap().into())
}

pub(crate) fn prompt(text: &str) -> Value {
    json!({"messages": [{"role": "user", "content": {"type": "text", "text": text}}], "maxTokens": 100})
}

pub(crate) fn sample(id: impl Into<Value>, text: &str) -> Value {
    request(id, "sampling/createMessage", prompt(text))
}

pub(crate) fn form() -> Value {
    json!({"message": "Your name?", "requestedSchema": {"type": "object", "properties": {}}})
}

pub(crate) fn accepted(allow: bool) -> Value {
    json!({"action": "accept", "content": {"allow": allow}})
}

/// The request as a modern agent sends it, which can show forms.
pub(crate) fn modern(mut request: Value) -> Value {
    request["params"]["_meta"][VERSION] = "2026-07-28".into();
    request["params"]["_meta"][CAPABILITIES] = json!({"elicitation": {}});
    request
}

pub(crate) fn sampling_input(text: &str) -> Value {
    json!({"method": "sampling/createMessage", "params": prompt(text)})
}

pub(crate) fn form_input() -> Value {
    json!({"method": "elicitation/create", "params": form()})
}

pub(crate) fn input_required(inputs: Value, state: &str) -> Value {
    json!({"resultType": "input_required", "inputRequests": inputs, "requestState": state})
}

/// `value` with the members of `more`.
pub(crate) fn with(mut value: Value, more: Value) -> Value {
    value.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    value
}

/// What the `echo` provider answers.
pub(crate) fn echoed(text: &str) -> String {
    format!("[echo, not a model] {text}")
}

#[track_caller]
pub(crate) fn assert_answered(response: &Value, text: &str) {
    assert_eq!(response["result"]["content"], json!({"type": "text", "text": text}), "{response}");
}

/// As a legacy server is refused.
#[track_caller]
pub(crate) fn assert_refused(response: &Value, reason: &str) {
    assert_eq!(
        (&response["error"]["code"], &response["error"]["data"]["reason"]),
        (&json!(-1), &json!(reason)),
        "{response}"
    );
}

/// As a modern agent's tool call ends.
#[track_caller]
pub(crate) fn assert_tool_refused(result: &Value, reason: &str) {
    assert_eq!(result["isError"], true, "{result}");
    super::assert_has(
        &result["content"][0]["text"],
        &format!("Reason: {reason}. The tool may have partly run."),
    );
}
