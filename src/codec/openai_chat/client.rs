//! A prompt as a chat completion request, and the completion as a reply.

use serde_json::{Value, json};

use super::wire::{self, FinishReason, ToolCall};
use crate::codec::chat::{Chat, Part, Turn};
use crate::codec::format::{Access, BEARER, Format};
use crate::codec::json::{compact, items, joined, list};
use crate::codec::reply::{Reply, Stop};
use crate::codec::tool_call::Call;

pub struct OpenAi;

impl Format for OpenAi {
    fn access(&self) -> Access {
        Access {
            base_url: "https://api.openai.com/v1",
            key_variables: &["OPENAI_API_KEY"],
            key_header: BEARER,
            headers: &[],
        }
    }

    fn path(&self, base: &str, _: &str) -> String {
        format!("{base}/chat/completions")
    }

    fn encode(&self, chat: &Chat<'_>) -> Value {
        compact(json!({
            "model": chat.model,
            "messages": wire::write_messages(chat, messages),
            <&str>::from(chat.dialect.max_tokens_field): chat.max_tokens,
            "temperature": chat.temperature,
            "stop": chat.stop,
            "tools": list(&chat.tools, wire::write_tool),
            "tool_choice": chat.tool_mode,
        }))
    }

    fn decode(&self, body: &Value) -> Option<Reply> {
        let choice = body["choices"].get(0).filter(|choice| choice["message"].is_object())?;
        let message = &choice["message"];
        let refusal = message["refusal"].as_str().filter(|refusal| !refusal.is_empty());
        let stop = match FinishReason::read(&choice["finish_reason"]) {
            Some(FinishReason::Length) => Stop::MaxTokens,
            Some(FinishReason::ContentFilter) => Stop::Refusal,
            Some(FinishReason::Error) => Stop::Broken,
            _ if refusal.is_some() => Stop::Refusal,
            // Only vLLM says that a stop sequence was the cause.
            _ if choice["stop_reason"].is_string() => Stop::Sequence,
            _ => Stop::EndTurn,
        };
        let text = refusal.or(message["content"].as_str());
        let calls = items(&message["tool_calls"]).map(|call| {
            let ToolCall { id, name, arguments } = ToolCall::read(call);
            Call::read(id, name, arguments, &call["extra_content"]["google"]["thought_signature"])
        });
        Some(Reply {
            model: body["model"].as_str().map(String::from),
            text: text.map_or_else(|| joined(items(&message["content"])), String::from),
            calls: calls.collect(),
            stop,
            usage: wire::read_usage(&body["usage"]),
        })
    }
}

fn messages(turn: &Turn<'_>) -> Vec<Value> {
    let mut messages = list(
        &turn.results,
        |result| json!({"role": "tool", "tool_call_id": result.id, "content": result.flagged_text()}),
    );
    if turn.has_message() {
        let content = match turn.parts.as_slice() {
            [] if !turn.calls.is_empty() => Value::Null,
            // Many servers take no list where there is only text.
            [] | [Part::Text(_)] => turn.text().into(),
            parts => list(parts, wire::write_part).into(),
        };
        let mut message = compact(json!({"role": turn.role, "tool_calls": list(&turn.calls, call)}));
        message["content"] = content;
        messages.push(message);
    }
    messages
}

fn call(call: &Call) -> Value {
    let mut written = wire::write_tool_call(&call.id, &call.name, &call.input);
    // As Gemini's compatible endpoint has it.
    if let Some(signature) = call.state.as_str() {
        written.insert("extra_content".into(), json!({"google": {"thought_signature": signature}}));
    }
    written.into()
}
