//! A prompt as a request for a response, and the response as a reply.

use serde_json::{Value, json};

use super::wire::{self, OpenAiResponses};
use crate::codec::chat::{Chat, Demands, Function};
use crate::codec::dialect::Feature;
use crate::codec::format::{Format, ReasoningForm};
use crate::codec::json::{compact, items, joined, list, merge, object};
use crate::codec::openai;
use crate::codec::reply::{Reply, Stop};
use crate::codec::tool_call::Call;
use crate::codec::turn::{Part, Turn};
use crate::domain::Reasoning;

impl OpenAiResponses {
    /// OpenAI refuses a lower one.
    pub const LEAST_CAP: u64 = 16;
}

impl Format for OpenAiResponses {
    fn demands(&self) -> Demands {
        let takes_id = |id: &str| id.len() <= 64;
        Demands {
            takes_id,
            starts_with_user: false,
            ends_with_user: false,
            has_tool_choice: true,
            has_json_mode: true,
        }
    }

    fn encode(&self, chat: &Chat<'_>) -> Value {
        // Not as `instructions`, which JSON mode does not search for the word that it demands.
        let system = chat.system.as_deref().map(|text| object! {"role": "system", "content": text});
        let tool = |tool: &Function<'_>| {
            let mut flat = openai::write_function(tool);
            // Unless told otherwise, it makes every parameter a required one.
            merge(&mut flat, &json!({"type": "function", "strict": tool.is_strict}));
            flat
        };
        let format = chat.response_format.map(openai::write_format).map(|(kind, schema)| {
            let mut format = schema.unwrap_or_default();
            merge(&mut format, &json!({"type": kind}));
            format
        });
        let text = compact(
            object! {"format": format, "verbosity": json!(chat.tuning(Feature::Verbosity, |asked| asked.verbosity))},
        );
        compact(object! {
            "model": chat.target.model.as_str(),
            "input": system.into_iter().chain(chat.turns.iter().flat_map(input)).collect::<Vec<_>>(),
            "max_output_tokens": chat.max_tokens,
            "stream": false,
            "store": false,
            "service_tier": chat.if_taken(Feature::ServiceTier, "default"),
            "temperature": chat.temperature,
            "top_p": chat.tuning(Feature::TopP, |asked| asked.top_p),
            "tools": list(&chat.tools, tool),
            "tool_choice": json!(chat.tool_mode),
            "parallel_tool_calls": chat.wants_single_call().then_some(false),
            "text": Some(text).filter(|text| *text != json!({})),
        })
    }

    fn reasoning(&self, amount: Reasoning, chat: &Chat<'_>) -> Vec<ReasoningForm> {
        let form = |effort| {
            // Nothing is stored there, so the next turn of a tool loop must bring the reasoning back.
            let include =
                (effort != "none" && !chat.tools.is_empty()).then_some(["reasoning.encrypted_content"]);
            (effort, json!({"reasoning": {"effort": effort}, "include": include}))
        };
        openai::efforts(amount, chat).into_iter().map(form).collect()
    }

    fn decode(&self, body: &Value) -> Option<Reply> {
        let output = body["output"].as_array()?;
        let of_type = |kind| output.iter().filter(move |item| item["type"] == kind);
        let parts = || of_type("message").flat_map(|message| items(&message["content"]));
        let refusal: String = parts().filter_map(|part| part["refusal"].as_str()).collect();
        let stop = match (body["status"].as_str(), Stop::read(&body["incomplete_details"]["reason"])) {
            (None | Some("completed"), _) if !refusal.is_empty() => Stop::Refusal,
            (None | Some("completed"), _) => Stop::EndTurn,
            (Some("incomplete"), Stop::EndTurn) => Stop::MaxTokens,
            (Some("incomplete"), stop) => stop,
            _ => Stop::Broken,
        };
        let reasoning: Vec<_> = output.iter().filter_map(encrypted_reasoning).collect();
        let mut state = (!reasoning.is_empty()).then_some(reasoning);
        let calls = of_type("function_call").map(|call| {
            Call::read(&call["call_id"], &call["name"], &call["arguments"], &state.take().into())
        });
        Some(Reply {
            model: body["model"].as_str().map(String::from),
            text: joined(parts()) + &refusal,
            calls: calls.collect(),
            stop,
            usage: openai::read_usage(&body["usage"], "input_tokens", "output_tokens"),
        })
    }
}

fn input(turn: &Turn<'_>) -> Vec<Value> {
    let reasoning = turn.calls.iter().flat_map(|call| items(&call.state)).filter_map(encrypted_reasoning);
    let results = turn.results.iter().map(|result| {
        object! {"type": "function_call_output", "call_id": result.id.as_str(), "output": result.flagged_text()}
    });
    let content: Option<Value> = match turn.parts.as_slice() {
        [] => None,
        [Part::Text(text)] => Some(text.as_str().into()),
        parts => Some(list(parts, part).into()),
    };
    let message =
        content.map(|content| object! {"type": "message", "role": json!(turn.role), "content": content});
    let calls = turn.calls.iter().map(|call| wire::write_call(&call.id, &call.name, &call.input));
    reasoning.chain(results).chain(message).chain(calls).collect()
}

fn part(part: &Part<'_>) -> Value {
    match part {
        Part::Text(text) => json!({"type": "input_text", "text": text}),
        // Left to choose, a model may keep the original size, which no reservation covers.
        Part::Image(image) => {
            object! {"type": "input_image", "image_url": openai::data_url(image), "detail": "high"}
        }
        Part::Audio(audio) => openai::write_audio(audio),
    }
}

/// It is built afresh, since on the way back it is the MCP server's word, and could be an item of any type.
fn encrypted_reasoning(item: &Value) -> Option<Value> {
    let (id, content) =
        (item["id"].as_str()?, item["encrypted_content"].as_str().filter(|text| !text.is_empty())?);
    Some(json!({"type": "reasoning", "id": id, "summary": [], "encrypted_content": content}))
}
