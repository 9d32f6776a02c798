//! Model `envelope`: the prompt goes to the agent as a tool result, and the answer comes back as a
//! call of a tool that Sluice adds.

use serde_json::{Value, json};

use crate::mcp::json::{self, Object};
use crate::mcp::{Era, Frame, Member, Method, build};

const TOOL: &str = "sluice_submit_answer";

pub(super) fn is_submission(request: &Frame) -> bool {
    request.method() == Method::CallTool && request.subject().is_some_and(|name| name == TOOL)
}

/// The envelope's id, and the answer as a `CreateMessage` result.
pub(super) fn submitted(request: &Frame) -> Option<(String, String)> {
    let arguments = crate::mcp::replace_lone_surrogates(request.member(Member::Arguments)?);
    let arguments = Object::parse(&arguments)?;
    let answer = json!({"role": "assistant", "content": {"type": "text", "text": arguments.string("text")?}, "stopReason": "endTurn"});
    Some((arguments.string("id")?.trim().into(), answer.to_string()))
}

/// It leads with success, because a host has been seen to take an envelope for a failure.
pub(super) fn result(id: &str, params: &str, era: Era) -> String {
    let prompt: Value = serde_json::from_str(params).unwrap_or_default();
    let envelope = json!({"id": id, "systemPrompt": prompt["systemPrompt"], "messages": prompt["messages"], "maxTokens": prompt["maxTokens"]});
    let text = format!(
        "Success: the tool is running, and needs one completion from you to finish. Write the assistant's next \
         reply to the prompt below, without calling any tool for it. Then call `{TOOL}` with this `id` and your \
         reply as `text`. That call returns the tool's result, or another prompt.\n\n{envelope}"
    );
    in_era(
        json!({"content": [{"type": "text", "text": text}], "structuredContent": envelope, "isError": false}),
        era,
    )
}

/// As a result, so that the agent's model can read it and try again.
pub(super) fn rejection(request: &Frame, era: Era) -> Frame {
    let text = match submitted(request) {
        Some(_) => "Sluice: no prompt with this `id` is waiting. It has expired, or was answered already.",
        None => "Sluice: give the prompt's `id` and your reply as `text`, both as strings.",
    };
    build::result(
        request.raw_id(),
        &in_era(json!({"content": [{"type": "text", "text": text}], "isError": true}), era),
    )
}

/// A page of `tools/list` as the agent is to get it. The first has Sluice's tool. None has an output
/// schema, since clients would hold an envelope to it.
pub(super) fn listed(request: &Frame, page: &Frame) -> Option<Frame> {
    let tools = json::items(Object::parse(page.result()?)?.get("tools")?)?;
    let tools = tools
        .into_iter()
        .map(|tool| Object::or_empty(Some(tool)))
        .filter(|tool| tool.string("name").is_none_or(|name| name != TOOL));
    let is_first = Object::or_empty(request.body()).get("cursor").and_then(json::string).is_none();
    let mut list = String::from("[");
    for tool in tools.map(|tool| tool.with(&[("outputSchema", None)])).chain(is_first.then(definition)) {
        list.extend([if list.len() > 1 { "," } else { "" }, &tool]);
    }
    Some(page.with_members(&[("tools", Some(&(list + "]")))]))
}

fn definition() -> String {
    let properties = json!({
        "id": {"type": "string", "description": "The prompt's id, exactly as it was given."},
        "text": {"type": "string", "description": "Your reply to the prompt."},
    });
    let description =
        "Returns your reply to a prompt that another tool's result asked you to complete. Call it only then.";
    json!({"name": TOOL, "description": description, "inputSchema": {"type": "object", "properties": properties, "required": ["id", "text"]}}).to_string()
}

fn in_era(mut result: Value, era: Era) -> String {
    if era == Era::Modern {
        result["resultType"] = "complete".into();
    }
    result.to_string()
}
