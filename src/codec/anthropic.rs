//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::chat::{Chat, Part, Turn};
use super::format::{Access, Format};
use super::json::{compact, items, joined, list, sum};
use super::reply::{Reply, Stop};
use super::tool_call::Call;
use crate::domain::ToolMode;
use crate::protocol::Usage;

pub struct Anthropic;

impl Format for Anthropic {
    fn access(&self) -> Access {
        Access {
            base_url: "https://api.anthropic.com",
            key_variables: &["ANTHROPIC_API_KEY"],
            key_header: ("x-api-key", ""),
            headers: &[("anthropic-version", "2023-06-01")],
        }
    }

    fn path(&self, base: &str, _: &str) -> String {
        format!("{}/v1/messages", base.trim_end_matches("/v1"))
    }

    fn encode(&self, chat: &Chat<'_>) -> Value {
        let choice = chat.tool_mode.map(|mode| match mode {
            ToolMode::Auto => "auto",
            ToolMode::Required => "any",
            ToolMode::None => "none",
        });
        compact(json!({
            "model": chat.model,
            "system": chat.system,
            "messages": list(&chat.turns, message),
            "max_tokens": chat.max_tokens,
            "temperature": chat.temperature.map(|temperature| temperature.min(1.0)),
            "stop_sequences": chat.stop,
            "tools": list(&chat.tools, |tool| tool.with_schema_as("input_schema")),
            "tool_choice": choice.map(|choice| json!({"type": choice})),
        }))
    }

    fn decode(&self, body: &Value) -> Option<Reply> {
        let (blocks, usage) = (body["content"].as_array()?, &body["usage"]);
        let of_type = |kind| blocks.iter().filter(move |block| block["type"] == kind);
        let stop = match body["stop_reason"].as_str() {
            Some("max_tokens" | "model_context_window_exceeded") => Stop::MaxTokens,
            Some("refusal") => Stop::Refusal,
            Some("stop_sequence") => Stop::Sequence,
            Some("schema_enforcement_failed") => Stop::Broken,
            // llama.cpp names the sequence, but calls it `end_turn`.
            _ if body["stop_sequence"].is_string() => Stop::Sequence,
            _ => Stop::EndTurn,
        };
        let thinking: Vec<_> = blocks.iter().filter_map(signed_thinking).collect();
        let mut state = (!thinking.is_empty()).then_some(thinking);
        let calls = of_type("tool_use")
            .map(|block| Call::read(&block["id"], &block["name"], &block["input"], &state.take().into()));
        let (read, written) = (&usage["cache_read_input_tokens"], &usage["cache_creation_input_tokens"]);
        let uncached = &usage["input_tokens"];
        Some(Reply {
            model: body["model"].as_str().map(String::from),
            text: joined(of_type("text")),
            calls: calls.collect(),
            stop,
            usage: Usage {
                input_tokens: uncached.as_u64().and(sum([uncached, read, written])),
                output_tokens: usage["output_tokens"].as_u64(),
                cached_input_tokens: read.as_u64(),
                cache_write_tokens: written.as_u64(),
            },
        })
    }
}

fn message(turn: &Turn<'_>) -> Value {
    let thinking = turn.calls.iter().flat_map(|call| items(&call.state)).filter_map(signed_thinking);
    let results = turn.results.iter().map(|result| {
        json!({"type": "tool_result", "tool_use_id": result.id, "content": result.text, "is_error": result.is_error})
    });
    let parts = turn.parts.iter().filter_map(|part| match part {
        // The API refuses a blank block.
        Part::Text(text) => (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text})),
        Part::Image(image) => {
            let source = json!({"type": "base64", "media_type": image.mime_type, "data": image.data});
            Some(json!({"type": "image", "source": source}))
        }
        // The settings let no such model accept it.
        Part::Audio(_) => None,
    });
    let calls = turn
        .calls
        .iter()
        .map(|call| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.input}));
    json!({"role": turn.role, "content": thinking.chain(results).chain(parts).chain(calls).collect::<Vec<_>>()})
}

/// A block that must come back with the calls that followed it. It is built afresh, since on the way
/// back it is the MCP server's word, and could be a block of any type.
fn signed_thinking(block: &Value) -> Option<Value> {
    match block["type"].as_str()? {
        "thinking" => {
            let signature = block["signature"].as_str().filter(|signature| !signature.is_empty())?;
            Some(json!({"type": "thinking", "thinking": block["thinking"].as_str()?, "signature": signature}))
        }
        "redacted_thinking" => Some(json!({"type": "redacted_thinking", "data": block["data"].as_str()?})),
        _ => None,
    }
}
