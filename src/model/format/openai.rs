//! OpenAI's Chat Completions, which most other servers copy.

use serde_json::{Value, json};

use super::{Access, BEARER, Format, beyond_input, compact, items, joined, list};
use crate::model::chat::{Chat, Function, Part, Turn};
use crate::model::reply::{Reply, Stop};
use crate::model::tool_call::Call;
use crate::protocol::Usage;

pub(in crate::model) struct OpenAi;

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
            "messages": conversation(chat, messages),
            <&str>::from(chat.dialect.max_tokens_field): chat.max_tokens,
            "temperature": chat.temperature,
            "stop": chat.stop,
            "tools": list(&chat.tools, tool),
            "tool_choice": chat.tool_mode,
        }))
    }

    fn decode(&self, body: &Value) -> Option<Reply> {
        let choice = body["choices"].get(0).filter(|choice| choice["message"].is_object())?;
        let (message, usage) = (&choice["message"], &body["usage"]);
        let refusal = message["refusal"].as_str().filter(|refusal| !refusal.is_empty());
        let stop = match choice["finish_reason"].as_str() {
            Some("length") => Stop::MaxTokens,
            Some("content_filter") => Stop::Refusal,
            Some("error") => Stop::Broken,
            _ if refusal.is_some() => Stop::Refusal,
            // Only vLLM says that a stop sequence was the cause.
            _ if choice["stop_reason"].is_string() => Stop::Sequence,
            _ => Stop::EndTurn,
        };
        let text = refusal.or(message["content"].as_str());
        let calls = items(&message["tool_calls"]).map(|call| {
            let (function, google) = (&call["function"], &call["extra_content"]["google"]);
            Call::read(&call["id"], &function["name"], &function["arguments"], &google["thought_signature"])
        });
        let input_tokens = usage["prompt_tokens"].as_u64();
        Some(Reply {
            model: body["model"].as_str().map(String::from),
            text: text.map_or_else(|| joined(items(&message["content"])), String::from),
            calls: calls.collect(),
            stop,
            usage: Usage {
                input_tokens,
                output_tokens: usage["completion_tokens"]
                    .as_u64()
                    .max(beyond_input(&usage["total_tokens"], input_tokens)),
                cached_input_tokens: usage["prompt_tokens_details"]["cached_tokens"].as_u64(),
                cache_write_tokens: usage["prompt_tokens_details"]["cache_write_tokens"].as_u64(),
            },
        })
    }
}

/// The system prompt as a message, and then the messages that `encode_turn` makes of each turn.
pub(super) fn conversation(chat: &Chat<'_>, encode_turn: fn(&Turn<'_>) -> Vec<Value>) -> Vec<Value> {
    let system = chat.system.map(|text| json!({"role": "system", "content": text}));
    system.into_iter().chain(chat.turns.iter().flat_map(encode_turn)).collect()
}

pub(super) fn tool(tool: &Function<'_>) -> Value {
    json!({"type": "function", "function": tool.with_schema_as("parameters")})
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
            parts => list(parts, part).into(),
        };
        let mut message = compact(json!({"role": turn.role, "tool_calls": list(&turn.calls, call)}));
        message["content"] = content;
        messages.push(message);
    }
    messages
}

fn part(part: &Part<'_>) -> Value {
    match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Image(image) => {
            let url = format!("data:{};base64,{}", image.mime_type, image.data);
            // Left to choose, a model may keep the original size, which no reservation covers.
            json!({"type": "image_url", "image_url": {"url": url, "detail": "high"}})
        }
        Part::Audio(audio) => {
            let format = audio.mime_type.trim_start_matches("audio/");
            json!({"type": "input_audio", "input_audio": {"data": audio.data, "format": format}})
        }
    }
}

fn call(call: &Call) -> Value {
    let function = json!({"name": call.name, "arguments": json!(call.input).to_string()});
    // As Gemini's compatible endpoint has it.
    let extra = call.state.as_str().map(|signature| json!({"google": {"thought_signature": signature}}));
    compact(json!({"id": call.id, "type": "function", "function": function, "extra_content": extra}))
}
