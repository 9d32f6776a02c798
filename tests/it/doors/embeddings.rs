//! Embeddings at the direct door.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{chat, rules};
use crate::harness::messages::*;
use crate::harness::nats::Nats;
use crate::harness::provider::{Call, Provider};
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks};

const OPENAI: &str = "/v1/embeddings";
const GEMINI: &str = "/v1beta/models/theirs:batchEmbedContents";

/// Each text's vector is its length and then halves, in the format that was asked in, at one token a text.
pub(crate) fn embed(call: Call, dimensions: usize) {
    let body = &call.sent.body;
    let texts = body["input"].as_array().cloned().unwrap_or_else(|| {
        body["requests"]
            .as_array()
            .unwrap()
            .iter()
            .map(|request| request["content"]["parts"][0]["text"].clone())
            .collect()
    });
    let vector =
        |text: &Value| [vec![text.as_str().unwrap().len() as f32], vec![0.5; dimensions - 1]].concat();
    let vectors = texts.iter().map(vector);
    let reply = if call.sent.path.ends_with("/api/embed") {
        json!({"embeddings": vectors.collect::<Vec<_>>(), "prompt_eval_count": texts.len()})
    } else if body["input"].is_null() {
        json!({"embeddings": vectors.map(|values| json!({"values": values})).collect::<Vec<_>>()})
    } else {
        let packed = |vector: Vec<f32>| {
            BASE64_STANDARD.encode(vector.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>())
        };
        // The last comes first, which its `index` allows.
        let data = vectors
            .enumerate()
            .rev()
            .map(|(index, vector)| json!({"index": index, "embedding": packed(vector)}));
        json!({"data": data.collect::<Vec<_>>(), "usage": {"prompt_tokens": texts.len()}})
    };
    call.respond(200, reply);
}

fn models(kind: &str, provider: &Provider) -> String {
    let url = provider.url.trim_end_matches("/v1");
    format!(
        "models:
  echo: {{provider: echo}}
  ours: {{provider: {kind}, kind: embedding, model: theirs, baseUrl: '{url}', price: {{input: 1000000, output: 0}}}}
  other: {{provider: echo, kind: embedding}}\n"
    )
}

fn of(input: Value) -> Value {
    json!({"model": "ours", "input": input})
}

#[tokio::test]
async fn either_api_gets_any_providers_vectors_in_order() {
    let provider = Provider::with(|call| embed(call, 2)).await;
    for kind in ["openai", "gemini", "ollama"] {
        let mut stage = Stage::legacy(HTTP, &rules(""), &models(kind, &provider)).await;
        let _call = stage.send(call(1)).await;
        let (_, reply) = stage.post(OPENAI, of(json!(["a", "bcd"]))).await.unwrap();
        assert_eq!(
            [&reply["data"][0]["embedding"], &reply["data"][1]["embedding"]],
            [&json!([1.0, 0.5]), &json!([3.0, 0.5])],
            "{reply}"
        );
        let (_, reply) =
            stage.post(OPENAI, with(of("a".into()), json!({"encoding_format": "base64"}))).await.unwrap();
        assert_eq!(reply["data"][0]["embedding"], "AACAPwAAAD8=");

        let request = json!({"content": {"parts": [{"text": "ab"}]}, "task_type": "RETRIEVAL_QUERY"});
        assert_eq!(
            stage.post(GEMINI, json!({"requests": [request]})).await.unwrap().1,
            json!({"embeddings": [{"values": [2.0, 0.5]}]})
        );
        assert_eq!(provider.sent().pop().unwrap().has("RETRIEVAL_QUERY"), kind == "gemini");
        let single = stage.post("/v1beta/models/ours:embedContent", request).await.unwrap().1;
        assert_eq!(single, json!({"embedding": {"values": [2.0, 0.5]}}));

        let rows = stage.config.rows(4).await;
        assert_eq!(
            [&rows[0]["api"], &rows[3]["api"], &rows[0]["model"], &rows[0]["tool"]],
            ["embeddings", "embed_content", "ours", "work"]
        );
        // Gemini gives no count, so it is charged the worst case.
        assert_eq!(
            (rows[0]["costUsd"] == 2.0, rows[0]["estimated"] == true),
            (kind != "gemini", kind == "gemini")
        );
    }
}

#[tokio::test]
async fn only_the_model_that_is_named_may_answer_and_only_as_it_was_asked() {
    let provider =
        Provider::with(
            |call| if call.sent.has("fail") { call.respond(401, json!({})) } else { embed(call, 2) },
        )
        .await;
    let mut stage =
        Stage::legacy(HTTP, &rules("models: [ours, other, echo]"), &models("openai", &provider)).await;
    let _call = stage.send(call(1)).await;
    for (body, cause) in [
        (json!({"model": "our", "input": "a"}), "embedding models, which are `ours`, `other`"),
        (json!({"model": "echo", "input": "a"}), "names none of this server's embedding models"),
        (of("fail".into()), "model `ours` failed"),
        (with(of("a".into()), json!({"dimensions": 3})), "the dimensions that were asked for"),
        (of(json!([])), "from 1 to 2048 texts"),
        (of(json!(vec!["a"; 2049])), "more than 2048 texts"),
    ] {
        assert_has(&stage.post(OPENAI, body).await.unwrap().1["error"]["message"], cause);
    }
    let completion = stage.complete(with(chat("hi"), json!({"model": "ours"}))).await.unwrap().1;
    assert_eq!(completion["model"], "echo");
    let smuggled = with(prompt("hi"), json!({"direct": {"embedding": {"model": "other"}}}));
    assert_answered(&stage.server.ask(request(1, "sampling/createMessage", smuggled)).await, &echoed("hi"));
}

#[tokio::test]
async fn embeddings_have_a_quota_of_their_own_and_pass_the_screen_and_budgets() {
    let provider = Provider::with(|call| embed(call, 2)).await;
    let rest = models("openai", &provider)
        + "screen: {rules: {word: {pattern: 'hello', action: redact}, banned: {pattern: osprey, action: deny}}}
budgets: [{name: cap, window: day, usd: 500}]";
    let keys = rules("maxPerCall: 0, maxEmbeddingsPerCall: 3, approvers: [screen], reviewers: [screen]")
        .replace("auto", "approve");
    let mut stage = Stage::legacy(HTTP, &keys, &rest).await;
    let code =
        async |stage: &Stage, input| stage.post(OPENAI, of(input)).await.unwrap().1["error"]["code"].take();
    assert_eq!(code(&stage, "a".into()).await, "no_call");
    let _call = stage.send(call(1)).await;
    // As LangChain sends "hello world".
    assert_eq!(code(&stage, json!([[15339, 1917]])).await, Value::Null);
    assert_eq!(provider.sent()[0].body["input"], json!(["[redacted: word] world"]));
    assert_eq!(code(&stage, json!(["a", "osprey"])).await, "denied");
    assert_eq!(code(&stage, "x".repeat(600).into()).await, "budget");
    assert_has(
        stage.post(OPENAI, of("a".into())).await.unwrap().1,
        "quota of 3 requests (maxEmbeddingsPerCall)",
    );
}

#[tokio::test]
async fn a_batch_whose_vectors_are_over_the_brokers_limit_is_one_request_with_one_row() {
    let (nats, provider) =
        tokio::join!(Nats::with("max_payload: 1MB"), Provider::with(|call| embed(call, 1536)));
    let mut stage = Stage::legacy(
        HTTP,
        &rules(""),
        &format!("{}nats: {{url: '{}'}}", models("openai", &provider), nats.url),
    )
    .await;
    let (_worker, _call) = (stage.config.serve(&["model"]).await, stage.send(call(1)).await);
    let texts: Vec<_> = (1..=450).map(|length| "x".repeat(length)).collect();
    let (_, reply) = stage.post(OPENAI, of(json!(texts))).await.unwrap();
    let data = reply["data"].as_array().unwrap_or_else(|| panic!("{reply}"));
    assert!(data.iter().map(|item| item["embedding"][0].as_f64().unwrap() as usize).eq(1..=450));
    assert_eq!((provider.sent().len(), &stage.config.rows(1).await[0]["inputTokens"]), (5, &json!(450)));
}

#[tokio::test]
async fn an_approver_may_edit_the_texts_and_not_what_is_asked_for() {
    let nats = Nats::start().await;
    let keys = rules("approvers: [mine]").replace("auto", "approve");
    let rest =
        format!("models: {{ours: {{provider: external, kind: embedding}}}}\nnats: {{url: '{}'}}", nats.url);
    let mut stage = Stage::legacy(HTTP, &keys, &rest).await;
    let (mut approver, mut model, _call) = (
        nats.worker("sluice.review.>").await,
        nats.worker("sluice.model.>").await,
        stage.send(call(1)).await,
    );
    for (from, to, is_taken) in [("secret", "edited", true), (r#""embedding""#, r#""other""#, false)] {
        let asked = stage.post(OPENAI, of("secret".into()));
        let offer = approver.next().await;
        let edit: Value = offer.job["request"].to_string().replace(from, to).parse().unwrap();
        assert!(offer.reply(json!({"decision": "allow", "request": edit})).await);
        if is_taken {
            let offer = model.next().await;
            assert_lacks(&offer.job, "secret");
            assert!(offer.reply(json!({"answer": {"content": [], "embeddings": [[0.25]]}})).await);
        }
        assert_has(asked.await.unwrap().1, if is_taken { "[0.25]" } else { "one embedding of each text" });
    }
}

#[tokio::test]
async fn a_title_is_screened_and_content_without_a_text_is_refused() {
    let (provider, secret) =
        (Provider::with(|call| embed(call, 2)).await, ["AKIA", "Q7Z3M5N2P4R6T8VW"].concat());
    let keys = rules("approvers: [screen]").replace("auto", "approve");
    let mut stage = Stage::legacy(HTTP, &keys, &models("gemini", &provider)).await;
    let (path, _call) = ("/v1beta/models/ours:embedContent", stage.send(call(1)).await);
    let titled = json!({"content": {"parts": [{"text": "a"}]}, "title": secret});
    assert_eq!(stage.post(path, titled).await.unwrap().0, 200);
    assert_eq!(provider.sent()[0].body["requests"][0]["title"], "[redacted: credentials]");
    for body in [json!({}), json!({"content": "a"}), json!({"content": [{"parts": [{"text": "a"}]}]})] {
        assert_has(stage.post(path, body).await.unwrap().1, "must be an object with `parts`");
    }
}

#[tokio::test]
async fn an_endpoint_that_refuses_base64_is_asked_for_it_once() {
    let provider = Provider::with(|call| match call.sent.body.get("encoding_format") {
        Some(_) => call.respond(422, json!({})),
        None => call.respond(200, json!({"data": [{"embedding": [0.25]}]})),
    })
    .await;
    let mut stage = Stage::legacy(HTTP, &rules(""), &models("openai", &provider)).await;
    let _call = stage.send(call(1)).await;
    for _ in 0..2 {
        assert_has(stage.post(OPENAI, of("a".into())).await.unwrap().1, "[0.25]");
    }
    assert_eq!(provider.sent().len(), 3);
}
