//! A real model on `llama-server`.

use serde_json::{Value, json};

use crate::doors::TOKEN;
use crate::harness::messages::*;
use crate::harness::nats::Nats;
use crate::harness::sluice::Config;
use crate::harness::stage::{HTTP, Stage};
use crate::harness::{assert_has, http, peers};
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
async fn llama_server_answers_in_each_format_with_its_own_counts_and_stop_reasons() {
    let (model, url) = peers::model().await;
    let mut answered = 0;
    for format in [Format::OpenAi, Format::Responses, Format::Anthropic] {
        let mut bench =
            Bench::with("", |_| format!("m: {{{}, model: smol, baseUrl: '{url}/v1'}}", format.keys())).await;
        // The words vary from run to run, but not that this is cut short, nor that it has a space.
        let long = prompt("Write a long story about a dog.");
        let by_provider = if format == Format::OpenAi { "endTurn" } else { "stopSequence" };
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
    for format in [Format::OpenAi, Format::Responses, Format::Anthropic] {
        let mut bench =
            Bench::with("", |_| format!("m: {{{}, model: smol, baseUrl: '{url}/v1'}}", format.keys())).await;
        let seen = bench.play(prompt(&"1 ".repeat(3000)), async |_| {}).await;
        assert_refused(&seen.response, "model_error");
        assert_has(bench.stage.sluice.process.line_with("the provider failed").await, "too long");
    }
}

#[tokio::test]
async fn embeddings_of_a_real_model_equal_those_of_a_direct_call() {
    let (_model, url) = peers::embedding_model().await;
    let models = format!(
        "models: {{mini: {{provider: openai, kind: embedding, model: minilm, baseUrl: '{url}/v1'}}}}"
    );
    let mut stage =
        Stage::legacy(HTTP, &format!("sampling: auto, direct: {{token: {TOKEN}}}"), &models).await;
    let _call = stage.send(call(1)).await;
    let texts = ["The cat sleeps.", "A kitten is napping.", "The invoice is due."];
    let body = json!({"model": "minilm", "input": texts});
    let direct: Value =
        http().post(format!("{url}/v1/embeddings")).json(&body).send().await.unwrap().json().await.unwrap();
    let vectors = |items: &Value, key: &str| -> Vec<Vec<f32>> {
        items
            .as_array()
            .unwrap()
            .iter()
            .map(|item| serde_json::from_value(item[key].clone()).unwrap())
            .collect()
    };
    let (expected, (_, reply)) =
        (vectors(&direct["data"], "embedding"), stage.post("/v1/embeddings", body).await.unwrap());
    assert_eq!((vectors(&reply["data"], "embedding"), &reply["usage"]), (expected.clone(), &direct["usage"]));
    let requests = texts.map(|text| json!({"content": {"parts": [{"text": text}]}}));
    let (_, reply) =
        stage.post("/v1beta/models/mini:batchEmbedContents", json!({"requests": requests})).await.unwrap();
    assert_eq!(vectors(&reply["embeddings"], "values"), expected);

    let likeness = |other: usize| expected[0].iter().zip(&expected[other]).map(|(a, b)| a * b).sum::<f32>();
    assert!(expected[0].len() == 384 && likeness(1) > likeness(2) + 0.3, "{} {}", likeness(1), likeness(2));
}

#[tokio::test]
async fn a_real_model_is_held_to_a_schema_that_was_given_in_another_api() {
    let (_model, url) = peers::model().await;
    let models = format!("models: {{m: {{provider: openai, model: smol, baseUrl: '{url}/v1'}}}}");
    let mut stage =
        Stage::legacy(HTTP, &format!("sampling: auto, direct: {{token: {TOKEN}}}"), &models).await;
    let _call = stage.send(call(1)).await;
    let schema = json!({"type": "OBJECT", "properties": {"city": {"type": "STRING", "enum": ["Paris"]}}, "required": ["city"]});
    let config =
        json!({"responseMimeType": "application/json", "responseSchema": schema, "maxOutputTokens": 40});
    let asked = json!({"contents": [{"parts": [{"text": QUESTION}]}], "generationConfig": config});
    let (_, reply) = stage.post("/v1beta/models/m:generateContent", asked).await.unwrap();
    let text = reply["candidates"][0]["content"]["parts"][0]["text"].as_str().unwrap();
    assert_eq!(text.parse::<Value>().unwrap(), json!({"city": "Paris"}));
}
