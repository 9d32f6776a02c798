//! A prompt as a chat completion request, and the completion as a reply.

use serde_json::{Value, json};

use super::wire::{self, OpenAiChat};
use crate::codec::chat::{Chat, Demands};
use crate::codec::dialect::Feature;
use crate::codec::format::{Format, ReasoningForm};
use crate::codec::json::{compact, items, joined, list, object};
use crate::codec::openai;
use crate::codec::reply::{Reply, Stop};
use crate::codec::tool_call::Call;
use crate::codec::turn::{Part, Turn};
use crate::domain::Reasoning;

/// Where DeepSeek, Kimi and OpenRouter have the thinking that they want back in a tool loop.
const THINKING: [&str; 2] = ["reasoning_content", "reasoning_details"];

impl Format for OpenAiChat {
    fn demands(&self) -> Demands {
        let takes_id = |id: &str| id.len() <= 40;
        Demands {
            takes_id,
            starts_with_user: false,
            ends_with_user: false,
            has_tool_choice: true,
            has_json_mode: true,
        }
    }

    fn encode(&self, chat: &Chat<'_>) -> Value {
        let response_format = chat.response_format.map(openai::write_format);
        compact(object! {
            "model": chat.target.model.as_str(),
            "messages": wire::write_messages(chat, |turn| messages(turn, chat)),
            "max_tokens": chat.if_taken(Feature::OldCapName, chat.max_tokens),
            "max_completion_tokens": (!chat.dialect.takes(Feature::OldCapName)).then_some(chat.max_tokens),
            "stream": false,
            "store": chat.if_taken(Feature::Store, false),
            "service_tier": chat.if_taken(Feature::ServiceTier, "default"),
            "temperature": chat.temperature,
            "top_p": chat.tuning(Feature::TopP, |asked| asked.top_p),
            "top_k": chat.tuning(Feature::TopK, |asked| asked.top_k),
            "seed": chat.tuning(Feature::Seed, |asked| asked.seed),
            "frequency_penalty": chat.tuning(Feature::Penalties, |asked| asked.frequency_penalty),
            "presence_penalty": chat.tuning(Feature::Penalties, |asked| asked.presence_penalty),
            "verbosity": json!(chat.tuning(Feature::Verbosity, |asked| asked.verbosity)),
            "stop": json!(chat.stop),
            "tools": list(&chat.tools, |tool| wire::write_tool(openai::write_function(tool))),
            "tool_choice": json!(chat.tool_mode),
            "parallel_tool_calls": chat.wants_single_call().then_some(false),
            "response_format": response_format.map(|(kind, schema)| compact(object! {"type": kind, "json_schema": schema})),
        })
    }

    fn reasoning(&self, amount: Reasoning, chat: &Chat<'_>) -> Vec<ReasoningForm> {
        openai::efforts(amount, chat)
            .into_iter()
            .map(|effort| (effort, json!({"reasoning_effort": effort})))
            .collect()
    }

    fn decode(&self, body: &Value) -> Option<Reply> {
        let choice = body["choices"].get(0).filter(|choice| choice["message"].is_object())?;
        let message = &choice["message"];
        let refusal = message["refusal"].as_str().filter(|refusal| !refusal.is_empty());
        let stop = match Stop::read(&choice["finish_reason"]) {
            Stop::EndTurn if refusal.is_some() => Stop::Refusal,
            // Only vLLM says that a stop sequence was the cause.
            Stop::EndTurn if choice["stop_reason"].is_string() => Stop::Sequence,
            stop => stop,
        };
        let text = refusal.or(message["content"].as_str());
        let parts =
            items(&message["content"]).filter(|part| part["type"].as_str().is_none_or(|kind| kind == "text"));
        Some(Reply {
            model: body["model"].as_str().map(String::from),
            text: text.map_or_else(|| joined(parts), String::from),
            calls: wire::read_tool_calls(message, &THINKING),
            stop,
            usage: openai::read_usage(&body["usage"], "prompt_tokens", "completion_tokens"),
        })
    }
}

fn messages(turn: &Turn<'_>, chat: &Chat<'_>) -> Vec<Value> {
    let mut messages = list(
        &turn.results,
        |result| object! {"role": "tool", "tool_call_id": result.id.as_str(), "content": result.flagged_text()},
    );
    if turn.has_message() {
        let mut message = compact(object! {"role": json!(turn.role), "tool_calls": list(&turn.calls, call)});
        message["content"] = match turn.parts.as_slice() {
            [] => Value::Null,
            // Many servers take no list where there is only text.
            [Part::Text(text)] => text.as_str().into(),
            parts => list(parts, part).into(),
        };
        if !turn.calls.is_empty()
            && !chat.dialect.takes(Feature::CallsWithoutThinking)
            && chat.dialect.takes(Feature::Replay)
        {
            message[THINKING[0]] = " ".into();
        }
        turn.thinking().for_each(|(name, value)| message[name] = value);
        messages.push(message);
    }
    messages
}

fn part(part: &Part<'_>) -> Value {
    match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        // Left to choose, a model may keep the original size, which no reservation covers.
        Part::Image(image) => {
            object! {"type": "image_url", "image_url": object! {"url": openai::data_url(image), "detail": "high"}}
        }
        Part::Audio(audio) => openai::write_audio(audio),
    }
}

fn call(call: &Call) -> Value {
    let mut written = wire::write_tool_call(&call.id, &call.name, &call.input);
    if let Some(signature) = call.state.as_str() {
        written["extra_content"] = json!({"google": {"thought_signature": signature}});
    }
    written
}
