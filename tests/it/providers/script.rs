//! What the scripted provider says in each format, and a bench on which it says it.

use serde_json::{Value, json};

use crate::harness::messages::{assert_answered, prompt, with};
use crate::harness::provider::{Call, Provider, Sent};
use crate::harness::stage::{HTTP, Stage};

pub(crate) const FORMATS: [Format; 5] =
    [Format::OpenAi, Format::Responses, Format::Anthropic, Format::Gemini, Format::Ollama];
pub(crate) const SIGNATURE: &str = "c2lnbmVkKy8/Pj4+";
/// One pixel.
pub(crate) const PNG: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg==";
/// Two samples at 8 kHz.
pub(crate) const WAV: &str = "UklGRigAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQQAAAAAAAAA";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Format {
    OpenAi,
    Responses,
    Anthropic,
    Gemini,
    Ollama,
}

impl Format {
    /// Every reply used 100 tokens of input, 60 of them cached, and 20 of output, 15 of them thinking.
    pub(crate) fn says(self, text: &str) -> Value {
        let (stop, body) = match self {
            Self::OpenAi | Self::Ollama => ("stop", json!({"content": text})),
            Self::Responses => {
                let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
                let message = json!({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content});
                ("completed", json!([reasoning(), message]))
            }
            Self::Anthropic => ("end_turn", json!([thinking(), {"type": "text", "text": text}])),
            Self::Gemini => ("STOP", json!([{"text": "Hm.", "thought": true}, {"text": text}])),
        };
        self.reply(stop, body)
    }

    pub(crate) fn only_thinks(self) -> Value {
        match self {
            Self::OpenAi => self.reply("length", json!({"content": null})),
            Self::Responses => self.reply("max_output_tokens", json!([reasoning()])),
            Self::Anthropic => self.reply("max_tokens", json!([thinking()])),
            Self::Gemini => self.reply("MAX_TOKENS", Value::Null),
            Self::Ollama => self.reply("length", json!({"content": "", "thinking": "Hm."})),
        }
    }

    /// Calls a tool for Paris and for Oslo, signed where the format has signatures.
    pub(crate) fn calls(self, name: &str) -> Value {
        let mut calls = ["Paris", "Oslo"].map(|city| {
            let input = json!({"city": city});
            match self {
                Self::OpenAi => json!({"id": city, "type": "function", "function": {"name": name, "arguments": input.to_string()}}),
                Self::Responses => json!({"type": "function_call", "call_id": city, "name": name, "arguments": input.to_string()}),
                Self::Anthropic => json!({"type": "tool_use", "id": city, "name": name, "input": input}),
                Self::Gemini => json!({"functionCall": {"name": name, "args": input}}),
                Self::Ollama => json!({"function": {"name": name, "arguments": input}}),
            }
        });
        match self {
            Self::OpenAi => self.reply("tool_calls", json!({"content": null, "tool_calls": calls})),
            Self::Responses => self.reply("completed", json!([reasoning(), calls[0], calls[1]])),
            Self::Anthropic => self.reply("tool_use", json!([thinking(), calls[0], calls[1]])),
            Self::Gemini => {
                calls[0]["thoughtSignature"] = SIGNATURE.into();
                self.reply("STOP", json!(calls))
            }
            Self::Ollama => self.reply("stop", json!({"content": "", "tool_calls": calls})),
        }
    }

    pub(crate) fn reply(self, stop: &str, body: Value) -> Value {
        let message = || with(json!({"role": "assistant"}), body.clone());
        match self {
            Self::OpenAi => json!({
                "id": "1", "object": "chat.completion", "created": 1, "model": "m-1",
                "choices": [{"index": 0, "message": message(), "finish_reason": stop}],
                "usage": {
                    "prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120,
                    "prompt_tokens_details": {"cached_tokens": 60},
                    "completion_tokens_details": {"reasoning_tokens": 15},
                },
            }),
            Self::Responses => {
                let is_status = matches!(stop, "completed" | "failed");
                json!({
                    "id": "1", "object": "response", "created_at": 1, "model": "m-1", "output": body,
                    "status": if is_status { stop } else { "incomplete" },
                    "incomplete_details": (!is_status).then(|| json!({"reason": stop})),
                    "parallel_tool_calls": true, "tool_choice": "auto", "tools": [], "error": null,
                    "usage": {
                        "input_tokens": 100, "output_tokens": 20, "total_tokens": 120,
                        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 0},
                        "output_tokens_details": {"reasoning_tokens": 15},
                    },
                })
            }
            Self::Anthropic => json!({
                "id": "1", "type": "message", "role": "assistant", "model": "m-1", "content": body, "stop_reason": stop,
                "usage": {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 20},
            }),
            Self::Gemini => json!({
                "modelVersion": "m-1",
                "candidates": [{"content": {"role": "model", "parts": body}, "finishReason": stop}],
                "usageMetadata": {
                    "promptTokenCount": 100, "cachedContentTokenCount": 60,
                    "candidatesTokenCount": 5, "thoughtsTokenCount": 15,
                },
            }),
            Self::Ollama => json!({
                "model": "m-1", "message": message(), "done": true, "done_reason": stop,
                "prompt_eval_count": 100, "prompt_eval_cached_count": 60, "eval_count": 20,
            }),
        }
    }

    /// All the media that the format has, as `accepts` lists it and as blocks.
    pub(crate) fn media(self) -> (&'static str, Vec<Value>) {
        match self {
            Self::OpenAi | Self::Gemini => ("accepts: [tools, images, audio]", vec![image(), audio()]),
            Self::Responses | Self::Anthropic | Self::Ollama => ("accepts: [tools, images]", vec![image()]),
        }
    }

    /// The keys of a model that choose it.
    pub(crate) fn keys(self) -> String {
        if self == Self::Responses {
            "provider: openai, api: responses".into()
        } else {
            format!("provider: {self}")
        }
    }

    /// The format that a request was sent in.
    pub(crate) fn of(sent: &Sent) -> Self {
        let ends = [
            ("/responses", Self::Responses),
            ("/messages", Self::Anthropic),
            ("/invoke", Self::Anthropic),
            (":rawPredict", Self::Anthropic),
            (":generateContent", Self::Gemini),
            ("/api/chat", Self::Ollama),
        ];
        ends.into_iter().find(|(end, _)| sent.path.ends_with(end)).map_or(Self::OpenAi, |(_, format)| format)
    }

    /// The member that has the conversation.
    pub(crate) fn turns(self) -> &'static str {
        match self {
            Self::Responses => "input",
            Self::Gemini => "contents",
            _ => "messages",
        }
    }

    /// A `models` entry. A token of input costs $1, a cached one $0.50, and one of output $10.
    pub(crate) fn model(self, name: &str, provider: &Provider, keys: &str) -> String {
        let (url, price) = (
            provider.url.trim_end_matches("/v1"),
            "{input: 1000000, cachedInput: 500000, cacheWrite: 2000000, output: 10000000}",
        );
        let api = self.keys();
        format!("{name}: {{{api}, model: {name}-id, baseUrl: '{url}', price: {price}, {keys}}}")
    }
}

/// In the format that it was asked in.
pub(crate) fn say(call: Call, text: &str) {
    let reply = Format::of(&call.sent).says(text);
    call.respond(200, reply);
}

pub(crate) fn reasoning() -> Value {
    json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE})
}

pub(crate) fn thinking() -> Value {
    json!({"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE})
}

pub(crate) fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

pub(crate) fn image() -> Value {
    json!({"type": "image", "data": PNG, "mimeType": "image/png"})
}

pub(crate) fn audio() -> Value {
    json!({"type": "audio", "data": WAV, "mimeType": "audio/x-wav"})
}

pub(crate) fn user(content: Value) -> Value {
    json!({"role": "user", "content": content})
}

pub(crate) fn assistant(content: Value) -> Value {
    json!({"role": "assistant", "content": content})
}

pub(crate) fn chat(messages: Value) -> Value {
    json!({"messages": messages, "maxTokens": 100})
}

pub(crate) fn weather_tool(name: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    json!({"name": name, "description": "The weather", "inputSchema": schema})
}

pub(crate) fn offering_weather() -> Value {
    with(prompt("Weather?"), json!({"tools": [weather_tool("weather")]}))
}

/// The second turn, from a server that keeps only what it must of each call, and answers the last first.
pub(crate) fn with_results(mut params: Value, answer: &Value) -> Value {
    let calls = answer["result"]["content"].as_array().unwrap_or_else(|| panic!("{answer}"));
    let kept = calls.iter().map(
        |call| json!({"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["input"]}),
    );
    let results = calls.iter().rev().map(|call| {
        let is_error = call["input"]["city"] == "Oslo";
        let content = [text(if is_error { "no data" } else { "sunny" })];
        json!({"type": "tool_result", "toolUseId": call["id"], "content": content, "isError": is_error})
    });
    params["messages"].as_array_mut().unwrap().extend([assistant(kept.collect()), user(results.collect())]);
    params
}

/// The real proxy, whose one model `m` is the test's to answer.
pub(crate) struct Bench {
    pub(crate) stage: Stage,
    pub(crate) provider: Provider,
    requests: usize,
}

/// One sampling request, from all sides.
pub(crate) struct Seen {
    pub(crate) sent: Value,
    pub(crate) response: Value,
    pub(crate) logged: Value,
}

impl Bench {
    pub(crate) async fn start(format: Format, rules: &str, keys: &str) -> Self {
        Self::with(rules, |provider| format.model("m", provider, keys)).await
    }

    pub(crate) async fn with(rules: &str, models: impl FnOnce(&Provider) -> String) -> Self {
        Self::at(Provider::manual().await, rules, models).await
    }

    /// With a provider that rejects each request for which `objection` has an error, and else says "Paris".
    pub(crate) async fn strict(
        format: Format,
        rules: &str,
        keys: &str,
        objection: impl Fn(&Sent) -> Option<Value> + Send + Sync + 'static,
    ) -> Self {
        let provider = Provider::with(move |call| match objection(&call.sent) {
            Some(error) => call.respond(400, error),
            None => say(call, "Paris"),
        });
        Self::at(provider.await, rules, |provider| format.model("m", provider, keys)).await
    }

    /// For a provider that answers by itself. Returns the last body, and how many it got for this request.
    pub(crate) async fn answered(&mut self, params: Value) -> (Value, usize) {
        let before = self.provider.sent().len();
        let seen = self.play(params, async |_| {}).await;
        assert_answered(&seen.response, "Paris");
        (seen.sent, self.provider.sent().len() - before)
    }

    async fn at(provider: Provider, rules: &str, models: impl FnOnce(&Provider) -> String) -> Self {
        let models = format!("models: {{{}}}", models(&provider));
        eprintln!("{models}");
        let stage = Stage::legacy(HTTP, &format!("sampling: auto, {rules}"), &models).await;
        Self { stage, provider, requests: 0 }
    }

    pub(crate) async fn ask(&mut self, params: Value, reply: Value) -> Seen {
        self.play(params, async |provider| provider.next().await.respond(200, reply)).await
    }

    /// A request that must reach no provider.
    pub(crate) async fn refused(&mut self, params: Value) -> Value {
        let before = self.provider.sent().len();
        let seen = self.play(params, async |_| {}).await;
        assert_eq!(self.provider.sent().len(), before);
        seen.response
    }

    /// `sent` is the last body that the provider got.
    pub(crate) async fn play(&mut self, params: Value, script: impl AsyncFnOnce(&mut Provider)) -> Seen {
        let (response, ()) = tokio::join!(self.stage.sampled(params), script(&mut self.provider));
        self.requests += 1;
        let logged = self.stage.sluice.requests(self.requests).await.pop().unwrap();
        Seen { sent: self.provider.sent().pop().map_or_default(|sent| sent.body), response, logged }
    }
}

impl Seen {
    pub(crate) fn stop_reason(&self) -> &Value {
        &self.response["result"]["stopReason"]
    }

    /// Input and output tokens.
    pub(crate) fn charged(&self) -> (u64, u64) {
        let count = |key| self.logged[key].as_u64().unwrap_or(0);
        (count("input_tokens"), count("output_tokens"))
    }
}
