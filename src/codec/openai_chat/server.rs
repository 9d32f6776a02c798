//! A chat completion request as `CreateMessage` params, and an answer as a chat completion.
//! This only translates: what a prompt may hold is for the gate to say.

use serde_json::{Value, json};

use super::wire::{self, ContentPart, FinishReason, ToolCall, ToolDefinition};
use crate::codec::json::items;
use crate::domain::{Answer, Tokens};
use crate::limits::json_cost;
use crate::mcp::build;

/// The error says what cannot be translated.
pub fn params(request: &Value, cap: u32) -> Result<Value, &'static str> {
    if request["n"].as_u64().is_some_and(|choices| choices != 1) {
        return Err("`n` must be 1");
    }
    if !request["functions"].is_null() {
        return Err("`functions` is not supported; use `tools`");
    }
    // They are JSON inside strings, where no count of the body's own values sees them.
    let calls = items(&request["messages"]).flat_map(|message| items(&message["tool_calls"]));
    let arguments = calls.filter_map(|call| ToolCall::read(call).arguments.as_str());
    let values = arguments.map(|text| json_cost::count_values(text.as_bytes())).sum::<Result<usize, _>>();
    if !values.is_ok_and(|values| values <= json_cost::MAX_VALUES) {
        return Err("its tool calls have too many JSON values in their `arguments`");
    }
    let (mut system, mut messages) = (Vec::new(), Vec::<Value>::new());
    for message in items(&request["messages"]) {
        let mut content = blocks(&message["content"]);
        match message["role"].as_str() {
            Some("system" | "developer") => {
                for block in &content {
                    system.push(
                        block["text"].as_str().ok_or("a system message may hold only text")?.to_owned(),
                    );
                }
            }
            Some("tool") => {
                let result =
                    json!({"type": "tool_result", "toolUseId": message["tool_call_id"], "content": content});
                // MCP wants all the results of one turn in one message.
                let earlier = messages.last_mut().filter(|last| last["content"][0]["type"] == "tool_result");
                match earlier.and_then(|last| last["content"].as_array_mut()) {
                    Some(results) => results.push(result),
                    None => messages.push(json!({"role": "user", "content": [result]})),
                }
            }
            _ => {
                for ToolCall { id, name, arguments } in items(&message["tool_calls"]).map(ToolCall::read) {
                    let input = arguments.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
                    let input = input.ok_or("a tool call's `arguments` must be JSON text")?;
                    content.push(json!({"type": "tool_use", "id": id, "name": name, "input": input}));
                }
                messages.push(json!({"role": message["role"], "content": content}));
            }
        }
    }
    system.extend(format_instruction(&request["response_format"]));
    let (tools, tool_choice) = tools(request);
    let limits = [&request["max_completion_tokens"], &request["max_tokens"]];
    Ok(json!({
        "messages": messages,
        "systemPrompt": (!system.is_empty()).then(|| system.join("\n\n")),
        "maxTokens": limits.into_iter().find(|limit| !limit.is_null()).cloned().unwrap_or(cap.into()),
        "temperature": request["temperature"],
        "stopSequences": if request["stop"].is_string() { json!([request["stop"]]) } else { request["stop"].clone() },
        "modelPreferences": {"hints": [{"name": request["model"].as_str()}]},
        "tools": tools,
        "toolChoice": tool_choice,
    }))
}

fn blocks(content: &Value) -> Vec<Value> {
    let block = |part| match ContentPart::read(part) {
        ContentPart::Text(text) => json!({"type": "text", "text": text}),
        ContentPart::Image { mime_type, data } => {
            json!({"type": "image", "data": data, "mimeType": mime_type})
        }
        ContentPart::Audio { data } => json!({"type": "audio", "data": data, "mimeType": "audio/*"}),
        ContentPart::Other => json!({"type": "unsupported"}),
    };
    match content {
        Value::String(text) => vec![json!({"type": "text", "text": text})],
        parts => items(parts).map(block).collect(),
    }
}

/// MCP cannot name the tool that must be called, so the others are left out.
fn tools(request: &Value) -> (Vec<Value>, Option<Value>) {
    let choice = &request["tool_choice"];
    let named = choice["function"]["name"].as_str();
    let offered = items(&request["tools"]).map(ToolDefinition::read);
    let tool = |ToolDefinition { name, description, parameters }| {
        let schema = if parameters.is_null() { &json!({"type": "object"}) } else { parameters };
        json!({"name": name, "description": description, "inputSchema": schema})
    };
    let tools: Vec<_> = offered.filter(|tool| named.is_none_or(|name| tool.name == name)).map(tool).collect();
    let mode = named.map(|_| "required").or(choice.as_str().filter(|_| !tools.is_empty()));
    (tools, mode.map(|mode| json!({"mode": mode})))
}

/// Sampling has no way to enforce a format, so the model is asked for it.
fn format_instruction(format: &Value) -> Option<String> {
    match format["type"].as_str()? {
        "json_object" => Some("Reply with one JSON object, and nothing else.".into()),
        "json_schema" => Some(format!(
            "Reply with JSON that fits this schema, and nothing else: {}",
            format["json_schema"]["schema"]
        )),
        _ => None,
    }
}

pub fn completion(answer: &Answer, tokens: Tokens) -> Value {
    let calls = answer.content.tool_uses().enumerate().map(|(index, call)| {
        let mut written = wire::write_tool_call(&call.id, &call.name, &call.input);
        written.shift_insert(0, "index".into(), index.into());
        written
    });
    let (calls, text) = (calls.collect::<Vec<_>>(), answer.content.text());
    let mut message =
        json!({"role": "assistant", "content": (calls.is_empty() || !text.is_empty()).then_some(text)});
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    let finish_reason = match answer.stop_reason.as_deref() {
        Some("maxTokens") => FinishReason::Length,
        Some("toolUse") => FinishReason::ToolCalls,
        Some("refusal") => FinishReason::ContentFilter,
        _ => FinishReason::Stop,
    };
    json!({
        "id": format!("chatcmpl-{}", build::token()),
        "object": "chat.completion",
        "created": jiff::Timestamp::now().as_second(),
        "model": answer.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason.name()}],
        "usage": wire::write_usage(tokens),
    })
}

/// The whole answer in one chunk, since it must pass review before any of it is released.
pub fn stream(mut completion: Value, with_usage: bool) -> String {
    let (mut choice, usage) = (completion["choices"][0].take(), completion["usage"].take());
    completion["object"] = "chat.completion.chunk".into();
    let mut chunk = |choices: Value, usage: Value| {
        (completion["choices"], completion["usage"]) = (choices, usage);
        format!("data: {completion}\n\n")
    };
    let content =
        chunk(json!([{"index": 0, "delta": choice["message"].take(), "finish_reason": null}]), Value::Null);
    let end =
        chunk(json!([{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]), Value::Null);
    let usage = if with_usage { chunk(json!([]), usage) } else { String::new() };
    format!("{content}{end}{usage}data: [DONE]\n\n")
}
