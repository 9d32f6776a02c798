//! A real model on `llama-server`.

use serde_json::{Value, json};

use crate::harness::messages::*;
use crate::harness::nats::Nats;
use crate::harness::sluice::Config;
use crate::harness::{assert_has, peers};
use crate::providers::script::{Bench, Format};

const QUESTION: &str = "What is the capital of France?";

fn has_tool(result: &Value, name: &str) -> bool {
    result["tools"].as_array().unwrap_or_else(|| panic!("{result}")).contains(&name.into())
}

/// The model's words vary from run to run, even at temperature 0.
#[track_caller]
fn assert_is_prose(text: &str) {
    assert!(text.contains(char::is_alphabetic) && !text.contains("not a model"), "{text:?}");
}

#[tokio::test]
async fn openai_agents_gets_a_real_models_answer_from_legacy_and_modern_servers() {
    let (nats, (model, model_url), (_everything, everything), (_python, python)) = tokio::join!(
        Nats::start(),
        peers::model(),
        peers::http_server("everything.mjs"),
        peers::http_server("py2.py")
    );
    let config = Config::new(&format!(
        "nats: {{url: '{}'}}
defaults: {{sampling: auto, maxTokens: 24}}
models: {{local: {{provider: openai, model: smol, baseUrl: '{model_url}/v1'}}}}
servers:
  everything-http: {{url: '{everything}'}}
  everything-stdio: {{{}}}
  python-http: {{url: '{python}'}}
  python-stdio: {{{}}}",
        nats.url,
        peers::stdio_server("everything.mjs"),
        peers::stdio_server("py2.py"),
    ));
    let (_keeper, _worker, proxy) =
        tokio::join!(config.serve(&["keeper"]), config.serve(&["model"]), config.proxy());

    let trigger = json!([{"tool": "trigger-sampling-request", "arguments": {"prompt": QUESTION}}]);
    let ask_twice = json!([{"tool": "ask", "arguments": {"prompt": QUESTION, "times": 2}}]);
    let cases = json!([
        {"url": everything, "calls": []},
        {"url": proxy.url("everything-http"), "calls": trigger},
        {"url": proxy.url("everything-stdio"), "calls": trigger},
        {"url": proxy.url("python-http"), "calls": ask_twice},
        {"url": proxy.url("python-stdio"), "calls": ask_twice},
    ]);
    let results = peers::client("openai_agents.py", cases).await;

    assert!(!has_tool(&results[0], "trigger-sampling-request"), "without Sluice, the tool is hidden");
    for result in &results[1..3] {
        assert!(has_tool(result, "trigger-sampling-request"));
        let (_, answer) = result["calls"][0]["text"].as_str().unwrap().split_once('\n').unwrap();
        let answer: Value = serde_json::from_str(answer).unwrap();
        assert_eq!(answer["model"], "smollm2.gguf");
        assert_is_prose(answer["content"]["text"].as_str().unwrap());
    }
    for result in &results[3..] {
        assert_eq!(result["protocolVersion"], "2026-07-28", "{result}");
        let answers: Vec<_> = result["calls"][0]["text"].as_str().unwrap().lines().collect();
        assert_eq!(answers.len(), 2, "{result}");
        answers.iter().for_each(|answer| assert_is_prose(answer));
    }
    assert_eq!(model.lines_with("stop processing", 6).await.len(), 6, "the model's own count");
    assert_eq!(proxy.metric("sluice_sampling_requests_total", &[r#"outcome="answered""#]).await, 6.0);
    assert!(proxy.metric("sluice_tokens_total", &[r#"model="local""#, r#"type="output""#]).await >= 6.0);
}

#[tokio::test]
async fn llama_server_answers_in_both_formats_with_its_own_counts_and_stop_reasons() {
    let (model, url) = peers::model().await;
    let mut answered = 0;
    for format in [Format::OpenAi, Format::Anthropic] {
        let mut bench =
            Bench::with("", |_| format!("m: {{provider: {format}, model: smol, baseUrl: '{url}/v1'}}")).await;
        // The words vary from run to run, but not that this is cut short, nor that it has a space.
        let long = prompt("Write a long story about a dog.");
        let by_provider = if format == Format::Anthropic { "stopSequence" } else { "endTurn" };
        for (extra, stop_reason) in [
            (json!({"maxTokens": 4}), "maxTokens"),
            (json!({"maxTokens": 8, "stopSequences": [" "]}), "stopSequence"),
            (json!({"stopSequences": ["e"]}), by_provider),
            (with(prompt("What is the capital of France?"), json!({"maxTokens": 400})), "endTurn"),
        ] {
            let seen = bench.play(with(long.clone(), extra), async |_| {}).await;
            assert_eq!(seen.stop_reason(), stop_reason, "{}", seen.response);
            assert_eq!(seen.response["result"]["model"], "smollm2.gguf");
            answered += 1;
            let count = async |part, before| -> u64 {
                let line = model.lines_with(part, answered).await.pop().unwrap();
                line.split(before)
                    .nth(1)
                    .unwrap()
                    .split([',', ' '])
                    .find(|word| !word.is_empty())
                    .unwrap()
                    .parse()
                    .unwrap()
            };
            // Its context has all but the last token. From the second request on, most came from its cache.
            let (held, written) =
                (count("stop processing", "n_tokens =").await, count("   eval time", "ms /").await);
            assert_eq!(seen.charged(), (held + 1 - written, written));
        }
    }
    for format in [Format::OpenAi, Format::Anthropic] {
        let mut bench =
            Bench::with("", |_| format!("m: {{provider: {format}, model: smol, baseUrl: '{url}/v1'}}")).await;
        let seen = bench.play(prompt(&"1 ".repeat(3000)), async |_| {}).await;
        assert_refused(&seen.response, "model_error");
        assert_has(bench.stage.sluice.process.line_with("the provider failed").await, "too long");
    }
}
