//! The Gemini API's `generateContent`.

use serde_json::{Value, json};

use super::chat::{Chat, Part, Turn};
use super::format::{Access, Format};
use super::json::{beyond_input, compact, items, joined, list, sum};
use super::reply::{Reply, Stop};
use super::tool_call::Call;
use crate::domain::{Role, ToolMode};
use crate::protocol::Usage;

/// What Google says to send with a call that Gemini did not make. It refuses one with no signature.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub struct Gemini;

impl Format for Gemini {
    fn access(&self) -> Access {
        Access {
            base_url: "https://generativelanguage.googleapis.com",
            key_variables: &["GOOGLE_API_KEY", "GEMINI_API_KEY"],
            key_header: ("x-goog-api-key", ""),
            headers: &[],
        }
    }

    fn path(&self, base: &str, model: &str) -> String {
        let has_version = base.rsplit('/').next().is_some_and(|last| last.starts_with("v1"));
        let version = if has_version { "" } else { "/v1beta" };
        let collection = if model.contains('/') { "" } else { "models/" };
        format!("{base}{version}/{collection}{model}:generateContent")
    }

    fn encode(&self, chat: &Chat<'_>) -> Value {
        // `parameters` takes only a subset of JSON Schema.
        let functions = list(&chat.tools, |tool| tool.with_schema_as("parametersJsonSchema"));
        let mode = chat.tool_mode.map(|mode| match mode {
            ToolMode::Auto => "AUTO",
            ToolMode::Required => "ANY",
            ToolMode::None => "NONE",
        });
        compact(json!({
            "systemInstruction": chat.system.map(|text| json!({"parts": [{"text": text}]})),
            "contents": list(&chat.turns, content),
            "generationConfig": compact(json!({
                "maxOutputTokens": chat.max_tokens,
                "temperature": chat.temperature,
                "stopSequences": chat.stop,
            })),
            "tools": (!functions.is_empty()).then(|| json!([{"functionDeclarations": functions}])),
            "toolConfig": mode.map(|mode| json!({"functionCallingConfig": {"mode": mode}})),
        }))
    }

    fn decode(&self, body: &Value) -> Option<Reply> {
        let (candidate, usage) = (&body["candidates"][0], &body["usageMetadata"]);
        let stop = match candidate["finishReason"].as_str() {
            _ if body["promptFeedback"]["blockReason"].is_string() => Stop::Refusal,
            _ if !candidate.is_object() => return None,
            None | Some("STOP") => Stop::EndTurn,
            Some("MAX_TOKENS") => Stop::MaxTokens,
            Some(
                "SAFETY" | "RECITATION" | "LANGUAGE" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII"
                | "MODEL_ARMOR",
            ) => Stop::Refusal,
            Some(_) => Stop::Broken,
        };
        let parts = || items(&candidate["content"]["parts"]).filter(|part| part["thought"] != true);
        let calls = parts().filter(|part| part["functionCall"].is_object()).map(|part| {
            let call = &part["functionCall"];
            Call::read(&call["id"], &call["name"], &call["args"], &part["thoughtSignature"])
        });
        let input_tokens = sum([&usage["promptTokenCount"], &usage["toolUsePromptTokenCount"]]);
        let written = sum([&usage["candidatesTokenCount"], &usage["thoughtsTokenCount"]]);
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
        let call = json!({"id": call.id, "name": call.name, "args": call.input});
        compact(json!({"functionCall": call, "thoughtSignature": signature}))
    });
    let role = if turn.role == Role::User { "user" } else { "model" };
    json!({"role": role, "parts": results.chain(parts).chain(calls).collect::<Vec<_>>()})
}
