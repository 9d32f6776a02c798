//! Ollama's own chat API. Its copy of OpenAI's cannot be told not to cut a long prompt.

use serde_json::{Value, json};

use super::chat::{Chat, Part, Turn};
use super::format::{Access, BEARER, Format};
use super::json::{compact, items, list};
use super::openai_chat::wire::{self, ToolCall};
use super::reply::{Reply, Stop};
use super::tool_call::Call;
use crate::domain::ToolMode;
use crate::protocol::Usage;

pub struct Ollama;

impl Format for Ollama {
    fn access(&self) -> Access {
        Access { base_url: "http://127.0.0.1:11434", key_variables: &[], key_header: BEARER, headers: &[] }
    }

    fn path(&self, base: &str, _: &str) -> String {
        format!("{}/api/chat", base.trim_end_matches("/v1").trim_end_matches("/api"))
    }

    fn encode(&self, chat: &Chat<'_>) -> Value {
        compact(json!({
            "model": chat.model,
            "messages": wire::write_messages(chat, messages),
            "stream": false,
            // By default it drops, in silence, what does not fit its context.
            "truncate": false,
            "shift": false,
            "options": compact(json!({
                "num_predict": chat.max_tokens,
                "num_ctx": chat.dialect.context_tokens,
                "temperature": chat.temperature,
                "stop": chat.stop,
            })),
            // It has no tool choice.
            "tools": (chat.tool_mode != Some(ToolMode::None)).then(|| list(&chat.tools, wire::write_tool)),
        }))
    }

    fn decode(&self, body: &Value) -> Option<Reply> {
        let message = body.get("message").filter(|message| message.is_object())?;
        let stop = match body["done_reason"].as_str() {
            _ if body["done"] != true => Stop::Broken,
            None | Some("stop") => Stop::EndTurn,
            Some("length") => Stop::MaxTokens,
            Some(_) => Stop::Broken,
        };
        let calls = items(&message["tool_calls"]).map(|call| {
            let ToolCall { id, name, arguments } = ToolCall::read(call);
            Call::read(id, name, arguments, &Value::Null)
        });
        Some(Reply {
            model: body["model"].as_str().map(String::from),
            text: message["content"].as_str().unwrap_or_default().into(),
            calls: calls.collect(),
            stop,
            usage: Usage {
                input_tokens: body["prompt_eval_count"].as_u64(),
                output_tokens: body["eval_count"].as_u64(),
                cached_input_tokens: body["prompt_eval_cached_count"].as_u64(),
                cache_write_tokens: None,
            },
        })
    }
}

fn messages(turn: &Turn<'_>) -> Vec<Value> {
    let mut messages = list(
        &turn.results,
        |result| json!({"role": "tool", "tool_call_id": result.id, "tool_name": result.name, "content": result.flagged_text()}),
    );
    if turn.has_message() {
        let images = turn
            .parts
            .iter()
            .filter_map(|part| if let Part::Image(image) = part { Some(&image.data) } else { None });
        let call =
            |call: &Call| json!({"id": call.id, "function": {"name": call.name, "arguments": call.input}});
        messages.push(compact(json!({
            "role": turn.role,
            "content": turn.text(),
            "images": images.collect::<Vec<_>>(),
            "tool_calls": list(&turn.calls, call),
        })));
    }
    messages
}
