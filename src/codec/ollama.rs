//! Ollama's own chat API. Its copy of OpenAI's cannot be told not to cut a long prompt.

use serde_json::{Value, json};

use super::chat::{Chat, Demands, Function};
use super::dialect::Feature;
use super::format::{Format, ReasoningForm};
use super::json::{compact, list, object};
use super::openai_chat::wire;
use super::reply::{Reply, Stop};
use super::schema::inline_references;
use super::tool_call::Call;
use super::turn::{Part, Turn};
use crate::domain::{Reasoning, ToolMode};
use crate::protocol::Usage;

/// What tools may grow by in all, besides doubling. A reservation has room for both.
const SPARE_TOOL_BYTES: usize = 512;

pub struct Ollama;

impl Format for Ollama {
    fn demands(&self) -> Demands {
        Demands {
            takes_id: |_| true,
            starts_with_user: false,
            ends_with_user: false,
            has_tool_choice: false,
            has_json_mode: true,
        }
    }

    fn encode(&self, chat: &Chat<'_>) -> Value {
        let tool = |tool: &Function<'_>| {
            let mut function = tool.with_schema_as("parameters");
            // It drops `$ref` in silence.
            let room = function["parameters"].to_string().len() + SPARE_TOOL_BYTES / chat.tools.len();
            inline_references(&mut function["parameters"], room);
            wire::write_tool(function)
        };
        compact(object! {
            "model": chat.target.model.as_str(),
            "messages": wire::write_messages(chat, messages),
            "stream": false,
            // By default it drops, in silence, what does not fit its context.
            "truncate": false,
            "shift": false,
            "options": compact(json!({
                "num_predict": chat.max_tokens,
                "num_ctx": chat.target.context_tokens,
                "temperature": chat.temperature,
                "top_p": chat.tuning(Feature::TopP, |asked| asked.top_p),
                "top_k": chat.tuning(Feature::TopK, |asked| asked.top_k),
                "seed": chat.tuning(Feature::Seed, |asked| asked.seed),
                "frequency_penalty": chat.tuning(Feature::Penalties, |asked| asked.frequency_penalty),
                "presence_penalty": chat.tuning(Feature::Penalties, |asked| asked.presence_penalty),
                "stop": chat.stop,
            })),
            "format": chat.response_format.map(|format| format.schema.clone().map_or("json".into(), Value::Object)),
            "tools": (chat.tool_mode != Some(ToolMode::None)).then(|| list(&chat.tools, tool)),
        })
    }

    fn reasoning(&self, amount: Reasoning, chat: &Chat<'_>) -> Vec<ReasoningForm> {
        match amount {
            // It cannot do without thinking, and takes `false` for the default.
            Reasoning::None if chat.target.model.contains("gpt-oss") => {
                vec![("low", json!({"think": "low"}))]
            }
            Reasoning::None => vec![("off", json!({"think": false}))],
            _ => vec![("level", json!({"think": amount})), ("on", json!({"think": true}))],
        }
    }

    fn decode(&self, body: &Value) -> Option<Reply> {
        let message = body.get("message").filter(|message| message.is_object())?;
        Some(Reply {
            model: body["model"].as_str().map(String::from),
            text: message["content"].as_str().unwrap_or_default().into(),
            calls: wire::read_tool_calls(message, &["thinking"]),
            stop: if body["done"] == true { Stop::read(&body["done_reason"]) } else { Stop::Broken },
            usage: Usage {
                input_tokens: body["prompt_eval_count"].as_u64(),
                output_tokens: body["eval_count"].as_u64(),
                cached_input_tokens: body["prompt_eval_cached_count"].as_u64(),
                ..Usage::default()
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
        let mut message = compact(json!({
            "role": turn.role,
            "content": turn.text(),
            "images": images.collect::<Vec<_>>(),
            "tool_calls": list(&turn.calls, call),
        }));
        turn.thinking().for_each(|(name, value)| message[name] = value);
        messages.push(message);
    }
    messages
}
