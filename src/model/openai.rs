//! OpenAI's Chat Completions format.

use serde_json::{Value, json};

use crate::sampling::{Answer, Completion, Content, Prompt, Role, Usage};

pub(super) const BASE_URL: &str = "https://api.openai.com/v1";
pub(super) const KEY_VARIABLE: &str = "OPENAI_API_KEY";

pub(super) fn encode(model: &str, prompt: &Prompt, is_providers_own: bool) -> Value {
    let system = prompt.system_prompt.iter().map(|text| json!({"role": "system", "content": text}));
    let turns = prompt
        .messages
        .iter()
        .map(|message| json!({"role": message.role, "content": message.content.text()}));
    let mut body = json!({"model": model, "messages": system.chain(turns).collect::<Vec<_>>()});
    // OpenAI's newer models refuse `max_tokens`, and some compatible servers know nothing else.
    body[if is_providers_own { "max_completion_tokens" } else { "max_tokens" }] = prompt.max_tokens.into();
    if let Some(temperature) = prompt.temperature {
        body["temperature"] = temperature.into();
    }
    if let Some(stop) = prompt.stop_sequences.as_ref().filter(|stop| !stop.is_empty()) {
        body["stop"] = json!(stop);
    }
    body
}

pub(super) fn decode(body: &[u8]) -> Option<Completion> {
    let reply: Value = serde_json::from_slice(body).ok()?;
    let choice = reply["choices"].get(0)?;
    let stop_reason = match choice["finish_reason"].as_str() {
        Some("length") => "maxTokens",
        _ => "endTurn",
    };
    let answer = Answer {
        role: Role::Assistant,
        content: Content::from_text(choice["message"]["content"].as_str().unwrap_or_default()),
        model: reply["model"].as_str().unwrap_or_default().into(),
        stop_reason: Some(stop_reason.into()),
    };
    let usage = Usage {
        input_tokens: reply["usage"]["prompt_tokens"].as_u64(),
        output_tokens: reply["usage"]["completion_tokens"].as_u64(),
        ..Usage::default()
    };
    Some(Completion { answer, usage: Some(usage) })
}
