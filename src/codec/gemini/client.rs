//! A prompt as a request to generate content, and that content as a reply.

use serde_json::{Value, json};

use super::wire::{self, Gemini};
use crate::codec::chat::{Chat, Demands};
use crate::codec::dialect::Feature;
use crate::codec::format::{Format, ReasoningForm, thinking_budget};
use crate::codec::json::{beyond_input, compact, items, joined, list, object, sum};
use crate::codec::reply::{Reply, Stop};
use crate::codec::tool_call::Call;
use crate::codec::turn::{Part, Turn};
use crate::domain::{Reasoning, Role};
use crate::protocol::Usage;

/// What Google says to send with a call that Gemini did not make. It refuses one with no signature.
const UNSIGNED: &str = "skip_thought_signature_validator";
/// Of a model that cannot do without thinking.
const LEAST_THINKING_BUDGET: u64 = 128;

impl Format for Gemini {
    fn demands(&self) -> Demands {
        Demands {
            takes_id: |_| true,
            starts_with_user: true,
            ends_with_user: true,
            has_tool_choice: true,
            has_json_mode: true,
        }
    }

    fn encode(&self, chat: &Chat<'_>) -> Value {
        // `parameters` takes only a subset of JSON Schema.
        let functions = list(&chat.tools, |tool| tool.with_schema_as("parametersJsonSchema"));
        compact(object! {
            "systemInstruction": chat.system.as_ref().map(|text| json!({"parts": [{"text": text}]})),
            "contents": list(&chat.turns, content),
            "generationConfig": compact(json!({
                "maxOutputTokens": chat.max_tokens,
                "temperature": chat.temperature,
                "topP": chat.tuning(Feature::TopP, |asked| asked.top_p),
                "topK": chat.tuning(Feature::TopK, |asked| asked.top_k),
                "seed": chat.tuning(Feature::Seed, |asked| asked.seed),
                "frequencyPenalty": chat.tuning(Feature::Penalties, |asked| asked.frequency_penalty),
                "presencePenalty": chat.tuning(Feature::Penalties, |asked| asked.presence_penalty),
                "stopSequences": chat.stop,
                "responseMimeType": chat.response_format.map(|_| wire::JSON),
                "responseJsonSchema": chat.response_format.map(|format| &format.schema),
            })),
            "tools": (!functions.is_empty()).then(|| vec![object! {"functionDeclarations": functions}]),
            "toolConfig": chat.tool_mode.map(|mode| json!({"functionCallingConfig": {"mode": wire::write_tool_mode(mode)}})),
        })
    }

    fn reasoning(&self, amount: Reasoning, chat: &Chat<'_>) -> Vec<ReasoningForm> {
        let form = |name, config: Value| (name, json!({"generationConfig": {"thinkingConfig": config}}));
        let level = |level| form(level, json!({"thinkingLevel": level}));
        let budget = |name, tokens: u64| form(name, json!({"thinkingBudget": tokens}));
        let (levels, budgets) = match amount {
            Reasoning::None => (
                vec![level("MINIMAL"), level("LOW")],
                vec![budget("off", 0), budget("least", LEAST_THINKING_BUDGET)],
            ),
            _ => {
                let name = if amount == Reasoning::Low {
                    "LOW"
                } else if amount == Reasoning::Medium {
                    "MEDIUM"
                } else {
                    "HIGH"
                };
                (
                    vec![level(name)],
                    vec![budget(
                        "budget",
                        thinking_budget(amount, chat.max_tokens).max(LEAST_THINKING_BUDGET),
                    )],
                )
            }
        };
        // Levels came with Gemini 3.
        if chat.target.model.contains("gemini-2") { budgets } else { [levels, budgets].concat() }
    }

    fn decode(&self, body: &Value) -> Option<Reply> {
        let (candidate, usage) = (&body["candidates"][0], &body["usageMetadata"]);
        let stop = match body["promptFeedback"]["blockReason"].is_string() {
            true => Stop::Refusal,
            false => candidate.is_object().then(|| Stop::read(&candidate["finishReason"]))?,
        };
        let parts = || items(&candidate["content"]["parts"]).filter(|part| part["thought"] != true);
        let calls = parts().filter(|part| part["functionCall"].is_object()).map(|part| {
            let call = &part["functionCall"];
            Call::read(&call["id"], &call["name"], &call["args"], &part["thoughtSignature"])
        });
        let input_tokens = sum([&usage["promptTokenCount"], &usage["toolUsePromptTokenCount"]]);
        let written = sum([&usage["candidatesTokenCount"], &usage["thoughtsTokenCount"]]);
        let audio = items(&usage["promptTokensDetails"]).find(|detail| detail["modality"] == "AUDIO");
        Some(Reply {
            model: body["modelVersion"].as_str().map(String::from),
            text: joined(parts()),
            calls: calls.collect(),
            stop,
            usage: Usage {
                input_tokens,
                output_tokens: written.max(beyond_input(&usage["totalTokenCount"], input_tokens)),
                cached_input_tokens: usage["cachedContentTokenCount"].as_u64(),
                cache_write_tokens: None,
                audio_input_tokens: audio.and_then(|audio| audio["tokenCount"].as_u64()),
            },
        })
    }
}

fn content(turn: &Turn<'_>) -> Value {
    let results = turn.results.iter().map(|result| {
        let key = if result.is_error { "error" } else { "output" };
        json!({"functionResponse": {"id": result.id, "name": result.name, "response": {key: result.text}}})
    });
    let parts = turn.parts.iter().map(|part| match part {
        Part::Text(text) => json!({"text": text}),
        Part::Image(media) | Part::Audio(media) => {
            json!({"inlineData": {"mimeType": media.mime_type, "data": media.data}})
        }
    });
    let calls = turn.calls.iter().enumerate().map(|(index, call)| {
        // Of calls made together, only the first is signed.
        let signature = call.state.as_str().or((index == 0).then_some(UNSIGNED));
        compact(object! {"functionCall": wire::write_call(&call.id, &call.name, &call.input), "thoughtSignature": signature})
    });
    let role = if turn.role == Role::User { "user" } else { "model" };
    object! {"role": role, "parts": results.chain(parts).chain(calls).collect::<Vec<_>>()}
}
