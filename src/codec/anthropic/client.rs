//! A prompt as a request for a message, and the message as a reply.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::wire::{self, Anthropic};
use crate::codec::chat::{Chat, Demands, Function};
use crate::codec::dialect::Feature;
use crate::codec::format::{Format, ReasoningForm, thinking_budget};
use crate::codec::json::{compact, items, joined, list, object, sum};
use crate::codec::reply::{Reply, Stop};
use crate::codec::schema::close_objects;
use crate::codec::tool_call::{Call, is_plain};
use crate::codec::turn::{Part, Turn};
use crate::domain::{Reasoning, Role, ToolMode};
use crate::protocol::Usage;

const LEAST_THINKING_BUDGET: u64 = 1024;

impl Format for Anthropic {
    fn demands(&self) -> Demands {
        let takes_id = |id: &str| id.len() <= 64 && id.chars().all(is_plain);
        Demands {
            takes_id,
            starts_with_user: true,
            ends_with_user: false,
            has_tool_choice: true,
            has_json_mode: false,
        }
    }

    fn encode(&self, chat: &Chat<'_>) -> Value {
        let (mut tools, mut mode) = (list(&chat.tools, tool), chat.tool_mode);
        // It refuses earlier calls in a request that defines no tool.
        if tools.is_empty() {
            let called: IndexSet<_> =
                chat.turns.iter().flat_map(|turn| &turn.calls).map(|call| &call.name).collect();
            tools.extend(called.iter().map(|name| json!({"name": name, "input_schema": {"type": "object"}})));
            mode = (!tools.is_empty()).then_some(ToolMode::None);
        }
        let is_single = chat.wants_single_call() && mode != Some(ToolMode::None);
        let choice = mode.or(is_single.then_some(ToolMode::Auto)).map(|mode| {
            compact(json!({"type": wire::write_tool_mode(mode), "disable_parallel_tool_use": is_single.then_some(true)}))
        });
        let output_config = chat.response_format.map(|format| {
            let mut schema = json!(format.schema);
            close_objects(&mut schema);
            object! {"format": object! {"type": "json_schema", "schema": schema}}
        });
        let mut messages = list(&chat.turns, message);
        // It refuses to continue a text that ends in a space.
        if let Some((last, turn)) =
            messages.last_mut().zip(chat.turns.last()).filter(|(_, turn)| turn.role == Role::Assistant)
        {
            last["content"] = json!([wire::write_text(turn.text().trim_end())]);
        }
        // Its newer models refuse all three.
        let is_tuned = chat.dialect.takes(Feature::Temperature);
        compact(object! {
            "model": chat.target.model.as_str(),
            "system": chat.system.as_deref(),
            "messages": messages,
            "max_tokens": chat.max_tokens,
            "stream": false,
            "service_tier": chat.if_taken(Feature::ServiceTier, "standard_only"),
            "temperature": chat.temperature.map(|temperature| temperature.min(1.0)),
            "top_p": chat.tuning(Feature::TopP, |asked| asked.top_p).filter(|_| is_tuned && chat.temperature.is_none()),
            "top_k": chat.tuning(Feature::TopK, |asked| asked.top_k).filter(|_| is_tuned),
            "stop_sequences": json!(chat.stop),
            "tools": tools,
            "tool_choice": choice,
            "output_config": output_config,
        })
    }

    fn reasoning(&self, amount: Reasoning, chat: &Chat<'_>) -> Vec<ReasoningForm> {
        if amount == Reasoning::None {
            return vec![
                ("disabled", json!({"thinking": {"type": "disabled"}})),
                ("between_tools", json!({"thinking": {"type": "between_tools"}})),
                ("low", json!({"output_config": {"effort": "low"}})),
            ];
        }
        let adaptive = json!({"thinking": {"type": "adaptive"}, "output_config": {"effort": amount}});
        let budget =
            Some(thinking_budget(amount, chat.max_tokens)).filter(|budget| *budget >= LEAST_THINKING_BUDGET);
        let enabled = budget
            .map(|budget| ("enabled", json!({"thinking": {"type": "enabled", "budget_tokens": budget}})));
        [("adaptive", adaptive)].into_iter().chain(enabled).collect()
    }

    fn decode(&self, body: &Value) -> Option<Reply> {
        let (blocks, usage) = (body["content"].as_array()?, &body["usage"]);
        let of_type = |kind| blocks.iter().filter(move |block| block["type"] == kind);
        let stop = match Stop::read(&body["stop_reason"]) {
            // llama.cpp names the sequence, but calls it `end_turn`.
            Stop::EndTurn if body["stop_sequence"].is_string() => Stop::Sequence,
            stop => stop,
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
                audio_input_tokens: None,
            },
        })
    }
}

fn tool(tool: &Function<'_>) -> Value {
    let mut written = tool.with_schema_as("input_schema");
    if tool.is_strict {
        written["strict"] = true.into();
    }
    written
}

fn message(turn: &Turn<'_>) -> Value {
    let thinking = turn.calls.iter().flat_map(|call| items(&call.state)).filter_map(signed_thinking);
    let results = turn.results.iter().map(|result| {
        json!({"type": "tool_result", "tool_use_id": result.id, "content": result.text, "is_error": result.is_error})
    });
    let parts = turn.parts.iter().filter_map(|part| match part {
        Part::Text(text) => Some(wire::write_text(text)),
        Part::Image(image) => {
            let source = json!({"type": "base64", "media_type": image.mime_type, "data": image.data});
            Some(json!({"type": "image", "source": source}))
        }
        // The settings let no such model accept it.
        Part::Audio(_) => None,
    });
    let calls = turn.calls.iter().map(|call| wire::write_call(&call.id, &call.name, &call.input));
    object! {"role": json!(turn.role), "content": thinking.chain(results).chain(parts).chain(calls).collect::<Vec<_>>()}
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
