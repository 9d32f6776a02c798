//! Prices from the catalogue, at the providers' own addresses.

use serde_json::{Value, json};

use super::script::Format::*;
use super::script::*;
use crate::harness::internet::Internet;
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::sluice::Config;
use crate::harness::stage::Stage;
use crate::harness::{assert_has, assert_lacks};

#[tokio::test]
async fn a_model_flag_and_a_key_are_enough_for_dollars_and_a_budget() {
    let provider = Provider::with(|call| say(call, "Paris")).await;
    let internet = Internet::in_front_of(&provider).await;
    let budget = "budgets: [{name: cap, window: month, usd: 0.00012}]";
    let mut stage = Stage::prepared("sampling: auto", budget, |_, command| {
        internet.connect(command).args(["--model", "openai/gpt-6-luna"]).env("OPENAI_API_KEY", "sk-1");
    })
    .await;
    let mut answered = 0;
    while stage.sampled(prompt("hello")).await["result"].is_object() {
        answered += 1;
    }
    // A million tokens cost 0.10, 0.01 from the cache, and 0.50 as output.
    let each = (40.0 * 0.1 + 60.0 * 0.01 + 20.0 * 0.5) / 1e6;
    let rows = stage.config.rows(answered + 1).await;
    assert_eq!((&rows[0]["costUsd"], &rows[answered]["reason"]), (&json!(0.0000146), &json!("budget")));
    assert!(answered >= 2 && answered as f64 * each <= 0.00012, "{answered}");
    assert_has(stage.config.run(&["usage"]).await.stdout, "0.0000");

    let sent = &provider.sent()[0];
    assert_eq!(
        (sent.header("host"), sent.path.as_str(), sent.header("authorization")),
        ("api.openai.com", "/v1/responses", "Bearer sk-1")
    );
}

#[tokio::test]
async fn what_responses_cannot_take_goes_to_chat_completions_and_is_never_stored() {
    let provider = Provider::with(|call| match call.sent.has("refuse") {
        true => call.respond(400, json!({"error": {"message": "store service_tier system"}})),
        false => say(call, "Paris"),
    })
    .await;
    let internet = Internet::in_front_of(&provider).await;
    let models = "models: {m: {provider: openai, model: gpt-6-luna, apiKey: k, accepts: [audio]}}";
    let mut stage =
        Stage::prepared("sampling: auto, allow: [audio]", models, |_, command| _ = internet.connect(command))
            .await;
    assert_answered(&stage.sampled(chat(json!([user(audio())]))).await, "Paris");
    assert_refused(&stage.sampled(with(prompt("refuse"), json!({"maxTokens": 5}))).await, "model_error");
    for sent in provider.sent() {
        assert_eq!((sent.path.as_str(), &sent.body["store"]), ("/v1/chat/completions", &json!(false)));
        assert!(sent.body["max_completion_tokens"].is_u64());
    }
}

#[tokio::test]
async fn a_long_prompt_is_reserved_at_its_dearest_and_charged_at_its_real_tier() {
    let mut bench = Bench::with("", |provider| {
        format!(
            "m: {{provider: anthropic, model: ours, baseUrl: '{}', priceAs: anthropic/claude-haiku-5-5}}",
            provider.url
        )
    })
    .await;
    let long = prompt(&"x".repeat(120_000));
    let mut cost = async |usage: Value| {
        let seen = bench.ask(long.clone(), with(Anthropic.says("Paris"), json!({"usage": usage}))).await;
        (seen.logged["cost_usd"].as_f64().unwrap(), seen.charged().0 as f64)
    };
    // Past 100,000 tokens every one costs five times as much, and a write to the cache a quarter more.
    assert_eq!(cost(json!({"input_tokens": 30_000, "output_tokens": 100})).await.0, 0.00305);
    assert_eq!(cost(json!({"input_tokens": 110_000, "output_tokens": 100})).await.0, 0.05525);
    let (reserved, tokens) = cost(Value::Null).await;
    assert!((reserved - (tokens * 0.625 + 100.0 * 2.5) / 1e6).abs() < 1e-8, "{reserved} for {tokens}");
}

#[tokio::test]
async fn check_shows_each_price_and_its_source() {
    let config = Config::new(
        "models:
  listed: {provider: openai, model: gpt-6-luna}
  own: {provider: openai, model: gpt-6-luna, price: {input: 1, output: 2}}
  routed: {provider: openai, model: openai/gpt-6-luna, baseUrl: 'https://openrouter.ai/api/v1'}
  deployed: {provider: azure, model: ours, priceAs: azure/gpt-6-luna}
  cloud: {provider: bedrock, model: global.anthropic.claude-haiku-5-5}
  gateway: {provider: openai, model: gpt-6-luna, baseUrl: 'https://gateway.invalid/v1'}
  unknown: {provider: gemini, model: unheard-of}
servers: {docs: {command: docs, sampling: auto, models: [listed, unknown]}}
budgets: [{name: cap, window: day, usd: 1}]",
    );
    let shown = config.run(&["check"]).await.stdout;
    for line in [
        "listed: USD for a million tokens: input 0.10, cached 0.01, cache write 0.125, output 0.50 (long prompts: input 0.20",
        "from the catalogue's openai/gpt-6-luna",
        "own: USD for a million tokens: input 1.00, output 2.00; from its `price`",
        "from the catalogue's openrouter/openai/gpt-6-luna",
        "from the catalogue's azure/gpt-6-luna",
        "from the catalogue's aws/global.anthropic.claude-haiku-5-5",
        "gateway: no price",
        "model `unknown` is refused until it has a `price`",
    ] {
        assert_has(&shown, line);
    }
    assert_lacks(shown, "model `listed` is refused");
    config.edit("azure/gpt-6-luna", "azure/gtp-6-luna");
    config.edit("sampling: auto", "sampling: off");
    for command in ["check", "proxy"] {
        assert_has(
            config.run(&[command]).await.stderr,
            "models.deployed.priceAs: the catalogue has no \"azure/gtp-6-luna\"",
        );
    }
}

#[tokio::test]
async fn a_model_that_the_catalogue_lacks_cannot_run_under_a_usd_budget() {
    let provider = Provider::manual().await;
    let internet = Internet::in_front_of(&provider).await;
    let rest = "models: {m: {provider: openai, model: unheard-of, apiKey: k}}\nbudgets: [{name: cap, window: day, usd: 1}]";
    let mut stage = Stage::prepared("sampling: auto", rest, |_, command| _ = internet.connect(command)).await;
    assert_has(stage.sampled(prompt("hello")).await, "the model has no price");
}
