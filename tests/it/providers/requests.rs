//! What a provider is sent.

use serde_json::{Value, json};

use super::script::Format::*;
use super::script::*;
use crate::harness::messages::*;
use crate::harness::sluice::Config;
use crate::harness::{assert_has, assert_lacks};

#[tokio::test]
async fn each_format_has_its_own_path_key_header_cap_and_settings() {
    for (format, path, (header, key), expected) in [
        (
            OpenAi,
            "/chat/completions",
            ("authorization", "Bearer k"),
            json!({"max_tokens": 50, "temperature": 0.0, "stop": ["END"], "stream": false, "store": false, "service_tier": "default"}),
        ),
        (
            Responses,
            "/responses",
            ("authorization", "Bearer k"),
            json!({"max_output_tokens": 50, "temperature": 0.0, "stream": false, "store": false, "service_tier": "default"}),
        ),
        (
            Anthropic,
            "/v1/messages",
            ("x-api-key", "k"),
            json!({"max_tokens": 50, "temperature": null, "stop_sequences": ["END"], "stream": false, "service_tier": "standard_only"}),
        ),
        (
            Gemini,
            "/v1beta/models/m-id:generateContent",
            ("x-goog-api-key", "k"),
            json!({"generationConfig": {"maxOutputTokens": 50, "temperature": 0.0, "stopSequences": ["END"], "thinkingConfig": {"thinkingLevel": "MINIMAL"}}}),
        ),
        (
            Ollama,
            "/api/chat",
            ("authorization", "Bearer k"),
            json!({"stream": false, "truncate": false, "shift": false, "options": {"num_predict": 50, "temperature": 0.0, "stop": ["END"]}}),
        ),
    ] {
        let mut bench = Bench::start(format, "maxTokens: 50", "apiKey: k").await;
        let params = with(
            prompt("hello"),
            json!({"temperature": 0, "stopSequences": ["END"], "systemPrompt": "Be brief."}),
        );
        let seen = bench.ask(params, format.says("Paris")).await;
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| assert_eq!(seen.sent[key], *value, "{key}"));
        assert_has(&seen.sent, "Be brief.");
        let sent = bench.provider.sent().remove(0);
        assert_eq!((sent.path.as_str(), sent.headers[header].to_str().unwrap()), (path, key));
        assert_eq!(sent.headers.contains_key("anthropic-version"), format == Anthropic);
        assert_lacks(bench.ask(prompt("hello"), format.says("Paris")).await.sent, "temperature");
    }
}

#[tokio::test]
async fn azure_keeps_its_query_its_header_and_the_newer_token_field() {
    let keys = "headers: {api-key: k}, maxTokensField: max_completion_tokens";
    let mut bench = Bench::with("", |provider| {
        format!("m: {{provider: openai, model: m, baseUrl: '{}/?api-version=1', {keys}}}", provider.url)
    })
    .await;
    let seen = bench.ask(prompt("hello"), OpenAi.says("Paris")).await;
    assert_eq!((&seen.sent["max_completion_tokens"], seen.sent.get("max_tokens")), (&json!(100), None));
    let sent = bench.provider.sent().remove(0);
    assert_eq!(sent.path, "/v1/chat/completions?api-version=1");
    assert_eq!((sent.headers["api-key"].as_bytes(), sent.headers.get("authorization")), (&b"k"[..], None));
}

#[tokio::test]
async fn a_models_settings_say_what_it_is_sent() {
    let params = with(prompt("hello"), json!({"temperature": 1.5, "stopSequences": ["END"]}));
    for (format, keys, place, expected) in [
        (OpenAi, "sendTemperature: false", "/temperature", None),
        (OpenAi, "sendStop: false", "/stop", None),
        (Anthropic, "sendTemperature: true", "/temperature", Some(json!(1.0))),
        (Ollama, "contextTokens: 8192", "/options/num_ctx", Some(json!(8192))),
    ] {
        let seen = Bench::start(format, "", keys).await.ask(params.clone(), format.says("aENDb")).await;
        assert_eq!(seen.sent.pointer(place), expected.as_ref());
        assert_answered(&seen.response, "a");
    }
}

#[tokio::test]
async fn a_parameter_that_the_model_names_as_unsupported_is_replaced_or_left_out_once() {
    let unsupported = |param| json!({"error": {"type": "invalid_request_error", "code": "unsupported_parameter", "param": param}});
    let mut bench = Bench::start(OpenAi, "", "").await;
    let params = with(prompt("hello"), json!({"temperature": 0, "stopSequences": ["END"]}));
    let seen = bench
        .play(params.clone(), async |provider| {
            for param in ["max_tokens", "temperature", "stop"] {
                provider.next().await.respond(400, unsupported(param));
            }
            provider.next().await.answer("Paris");
        })
        .await;
    assert_eq!(seen.sent["max_completion_tokens"], 100);
    ["max_tokens", "temperature", "stop"].iter().for_each(|name| assert_eq!(seen.sent.get(name), None));
    assert_eq!(seen.charged(), (11, 7));

    let seen = bench
        .play(params, async |provider| {
            provider.next().await.respond(400, unsupported("max_completion_tokens"))
        })
        .await;
    assert_has(seen.response, "its provider rejected the request");
}

#[tokio::test]
async fn messages_of_one_role_in_a_row_are_merged() {
    let params = chat(json!([
        user(text("one")),
        user(json!([text("two"), text("three")])),
        assistant(text("a")),
        assistant(text("b")),
        user(text("c"))
    ]));
    for format in FORMATS {
        let sent = Bench::start(format, "", "").await.ask(params.clone(), format.says("Paris")).await.sent;
        let (list, skipped, place) = match format {
            OpenAi | Ollama => ("messages", 1, "/content"),
            Responses => ("input", 1, "/content"),
            Anthropic => ("messages", 0, "/content/0/text"),
            Gemini => ("contents", 0, "/parts/0/text"),
        };
        let texts: Vec<&Value> = sent[list]
            .as_array()
            .unwrap()
            .iter()
            .skip(skipped)
            .map(|turn| turn.pointer(place).unwrap())
            .collect();
        assert_eq!(texts, ["one\n\ntwo\nthree", "a\n\nb", "c"]);
    }
}

#[tokio::test]
async fn stop_sequences_that_a_provider_would_refuse_are_applied_by_sluice() {
    let params = with(prompt("hello"), json!({"stopSequences": ["", "\n", "1", "2", "3", "4", "fifth"]}));
    for format in FORMATS {
        let mut bench = Bench::start(format, "", "").await;
        for said in ["Paris\nfifth", "Parisfifth\n"] {
            let seen = bench.ask(params.clone(), format.says(said)).await;
            assert_eq!(seen.sent.to_string().contains(r#":["1","2","3","4"]"#), format != Responses);
            assert_answered(&seen.response, "Paris");
            assert_eq!((seen.stop_reason(), seen.charged()), (&json!("stopSequence"), (100, 20)));
        }
    }
}

#[tokio::test]
async fn settings_that_a_provider_cannot_honour_are_faults() {
    let ran = Config::new("models: {m: {provider: anthropic, model: m, accepts: [audio], maxTokensField: max_tokens, contextTokens: 9}}").run(&["check"]).await;
    assert!(!ran.succeeded);
    for fault in [
        "accepts: Sluice sends no audio to `anthropic`",
        "maxTokensField: is only for `openai`, `azure`",
        "contextTokens: is only for `ollama`",
    ] {
        assert_has(&ran.stderr, fault);
    }
}

#[tokio::test]
async fn extra_body_is_merged_at_every_depth_and_can_remove_a_member() {
    let keys = "extraBody: {generationConfig: {topK: 5, thinkingConfig: {thinkingBudget: -1}}, labels: {a: 'true', b: true, c: [0.5, ~]}}";
    let sent = Bench::start(Gemini, "", keys).await.ask(prompt("hello"), Gemini.says("Paris")).await.sent;
    assert_eq!(
        sent["generationConfig"],
        json!({"maxOutputTokens": 100, "topK": 5, "thinkingConfig": {"thinkingBudget": -1}})
    );
    assert_eq!(sent["labels"], json!({"a": "true", "b": true, "c": [0.5, null]}));
    let mut bench = Bench::start(OpenAi, "", "extraBody: {service_tier: null}").await;
    assert_eq!(bench.ask(prompt("hello"), OpenAi.says("Paris")).await.sent.get("service_tier"), None);
}

#[test]
fn extra_body_cannot_touch_the_cap_the_model_or_the_messages_in_any_spelling() {
    for members in [
        "max_tokens: 9",
        "max_output_tokens: null",
        "n: 4",
        "Model: other",
        "messages: []",
        "system_instruction: {}",
        "store: true",
        "options: {num_predict: -1}",
        "options: null",
        "generationConfig: {max_output_tokens: 9}",
        "generation_config: {topK: 1}",
    ] {
        let file = format!("models: {{m: {{provider: gemini, model: m, extraBody: {{{members}}}}}}}");
        assert_has(
            crate::config::parse(&file).unwrap_err(),
            &format!("extraBody.{}", members.split(':').next().unwrap()),
        );
    }
}
