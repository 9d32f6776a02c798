//! Endpoints that refuse part of a request, and models that think.

use serde_json::{Value, json};

use super::script::Format::*;
use super::script::*;
use crate::harness::messages::*;
use crate::harness::provider::{Provider, Sent};
use crate::harness::{assert_has, assert_lacks};

fn saying(message: &str) -> Value {
    json!({"error": {"message": message}})
}

/// The first request finds a form in `tries`, and the second is sent in it at once.
async fn learns(bench: &mut Bench, params: Value, tries: usize) -> Value {
    let (first, second) = (bench.answered(params.clone()).await, bench.answered(params).await);
    assert_eq!((first.1, second.1, &first.0), (tries, 1, &second.0));
    first.0
}

#[tokio::test]
async fn a_system_message_that_is_refused_goes_in_the_first_user_turn_whatever_the_error_says() {
    for error in ["System role not supported", "Conversation roles must alternate", "Bad request"] {
        let refusing = move |sent: &Sent| sent.has(r#""role":"system""#).then(|| saying(error));
        let mut bench = Bench::strict(OpenAi, "", "", refusing).await;
        let sent = learns(&mut bench, with(prompt("hello"), json!({"systemPrompt": "Be brief."})), 2).await;
        let text = sent["messages"][0]["content"].as_str().unwrap();
        assert!(
            text.starts_with("This request comes from") && text.ends_with("Be brief.\n\nhello"),
            "{text}"
        );
        assert_eq!((&sent["store"], &sent["reasoning_effort"]), (&json!(false), &json!("none")));
    }
}

#[tokio::test]
async fn a_parameter_that_an_error_names_in_any_shape_is_left_out() {
    let params = with(prompt("hello"), json!({"temperature": 0, "stopSequences": ["END"]}));
    for (name, error) in [
        ("stop", json!({"code": "invalid argument", "error": "Argument not supported on this model: stop"})),
        ("service_tier", json!({"detail": [{"type": "extra_forbidden", "loc": ["body", "service_tier"]}]})),
        ("store", json!([{"error": {"message": "Invalid JSON payload received. Unknown name \"store\"."}}])),
        ("temperature", json!({"message": "`temperature` is not supported with reasoning"})),
    ] {
        let mut bench =
            Bench::strict(OpenAi, "", "", move |sent| sent.body.get(name).map(|_| error.clone())).await;
        let sent = learns(&mut bench, params.clone(), 2).await;
        let others = ["stop", "service_tier", "store", "temperature", "reasoning_effort"];
        assert_eq!(others.into_iter().filter(|other| sent.get(other).is_none()).collect::<Vec<_>>(), [name]);
    }
}

#[tokio::test]
async fn a_value_that_is_out_of_range_does_not_cost_later_requests_the_parameter() {
    let refusing =
        |sent: &Sent| (sent.body["temperature"] == 1.5).then(|| saying("temperature must be at most 1"));
    let mut bench = Bench::strict(OpenAi, "", "", refusing).await;
    for (asked, sent) in [(1.5, Value::Null), (0.5, json!(0.5))] {
        assert_eq!(
            bench.answered(with(prompt("hello"), json!({"temperature": asked}))).await.0["temperature"],
            sent
        );
    }
}

#[tokio::test]
async fn an_error_that_quotes_the_request_is_not_about_every_parameter_in_it() {
    let refusing = |sent: &Sent| {
        sent.has(r#""role":"system""#)
            .then(|| json!({"detail": [{"msg": "System role not supported", "input": sent.body}]}))
    };
    let mut bench = Bench::strict(OpenAi, "", "", refusing).await;
    let sent = learns(&mut bench, with(prompt("hello"), json!({"temperature": 0})), 2).await;
    assert_eq!((&sent["temperature"], &sent["service_tier"]), (&json!(0.0), &json!("default")));
}

#[test]
fn a_dearer_tier_needs_a_price() {
    let file = |more| {
        format!(
            "models: {{m: {{provider: openai, model: m, extraBody: {{service_tier: priority}}, {more}}}}}"
        )
    };
    assert_has(crate::config::parse(&file("")).unwrap_err(), "service_tier: changes the price");
    assert!(crate::config::parse(&file("price: {input: 1, output: 1}")).is_ok());
}

#[tokio::test]
async fn what_sluice_adds_is_left_out_for_a_strict_server_that_names_nothing() {
    let mut bench =
        Bench::strict(OpenAi, "", "", |sent| sent.body.get("reasoning_effort").map(|_| json!({}))).await;
    assert_eq!(learns(&mut bench, prompt("hello"), 3).await["messages"][0]["role"], "system");
}

#[tokio::test]
async fn a_request_that_no_form_mends_is_given_up_and_teaches_nothing() {
    let quoting = |sent: &Sent| sent.has("bad").then(|| json!({"error": {"message": sent.body.to_string()}}));
    let mut bench = Bench::strict(OpenAi, "", "", quoting).await;
    let seen = bench.play(prompt("bad system store stop max_completion_tokens"), async |_| {}).await;
    assert_has(seen.response, "its provider rejected the request");
    assert!(bench.provider.sent().len() <= 10);
    assert!(bench.provider.sent().iter().all(|sent| sent.body["max_tokens"] == 100));
    let (sent, _) = bench.answered(prompt("hello")).await;
    assert_eq!((&sent["messages"][0]["role"], &sent["store"]), (&json!("system"), &json!(false)));
}

#[tokio::test]
async fn an_endpoint_that_streams_unless_told_not_to_is_answered() {
    let provider = Provider::with(|call| match call.sent.body["stream"] == false {
        true => say(call, "Paris"),
        false => call.respond_with("data: {}\n\n"),
    })
    .await;
    for format in [OpenAi, Responses, Anthropic, Ollama] {
        Bench::with("", |_| format.model("m", &provider, "")).await.answered(prompt("hello")).await;
    }
}

#[tokio::test]
async fn reasoning_is_off_by_default_and_is_mapped_for_each_provider() {
    for (format, place, by_default, medium) in [
        (OpenAi, "/reasoning_effort", json!("none"), json!("medium")),
        (Responses, "/reasoning/effort", json!("none"), json!("medium")),
        (Anthropic, "/thinking/type", json!("disabled"), json!("adaptive")),
        (Gemini, "/generationConfig/thinkingConfig/thinkingLevel", json!("MINIMAL"), json!("MEDIUM")),
        (Ollama, "/think", json!(false), json!("medium")),
    ] {
        for (keys, expected) in
            [("", &by_default), ("reasoning: none", &by_default), ("reasoning: medium", &medium)]
        {
            let (sent, _) = Bench::strict(format, "", keys, |_| None).await.answered(prompt("hello")).await;
            assert_eq!(sent.pointer(place), Some(expected));
        }
    }
}

#[tokio::test]
async fn a_model_that_refuses_one_way_of_asking_for_reasoning_gets_the_next() {
    let params = with(prompt("hello"), json!({"maxTokens": 4000}));
    let effort = json!({"error": {"code": "unsupported_value", "param": "reasoning.effort"}});
    for (format, keys, refused, error, tries, expected) in [
        (Responses, "", r#""none""#, effort, 2, r#""reasoning":{"effort":"low"}"#),
        (
            Anthropic,
            "",
            r#""thinking""#,
            saying("\"thinking.type\" is not supported"),
            3,
            r#""output_config":{"effort":"low"}"#,
        ),
        (
            Anthropic,
            "reasoning: high",
            "adaptive",
            saying("adaptive thinking is not supported"),
            2,
            r#""budget_tokens":2000"#,
        ),
        (
            Gemini,
            "",
            "MINIMAL",
            saying("Thinking level MINIMAL is not supported"),
            2,
            r#""thinkingLevel":"LOW""#,
        ),
        (
            Ollama,
            "reasoning: low",
            r#""low""#,
            json!({"error": "think value is not supported"}),
            2,
            r#""think":true"#,
        ),
    ] {
        let mut bench = Bench::strict(format, "maxTokens: 4000", keys, move |sent| {
            sent.has(refused).then(|| error.clone())
        })
        .await;
        assert_has(learns(&mut bench, params.clone(), tries).await, expected);
    }
}

#[tokio::test]
async fn a_model_that_takes_tools_only_without_reasoning_still_reasons_without_tools() {
    let mut bench = Bench::strict(OpenAi, "allow: [tools]", "reasoning: high", |sent| {
        (sent.has("tools") && sent.body["reasoning_effort"] != "none")
            .then(|| json!({"error": {"param": "reasoning_effort"}}))
    })
    .await;
    learns(&mut bench, offering_weather(), 2).await;
    assert_eq!(bench.answered(prompt("hello")).await.0["reasoning_effort"], "high");
}

#[tokio::test]
async fn a_model_that_cannot_be_forced_to_call_a_tool_is_asked_to() {
    let provider = Provider::with(|call| match call.sent.has(r#""type":"any""#) {
        true => call.respond(400, saying("tool_choice: type \"any\" is not supported for this model")),
        false => call.respond(200, Anthropic.calls("weather")),
    })
    .await;
    let mut bench = Bench::with("allow: [tools]", |_| Anthropic.model("m", &provider, "")).await;
    let seen =
        bench.play(with(offering_weather(), json!({"toolChoice": {"mode": "required"}})), async |_| {}).await;
    assert_eq!(seen.stop_reason(), "toolUse");
    assert_has(&provider.sent()[1].body["system"], "must answer by calling one of the tools");
    assert_lacks(&provider.sent()[0].body["system"], "must answer");
}
