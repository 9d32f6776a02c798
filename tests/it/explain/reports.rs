//! Each attempt is charged to its own model, and CSV says all that JSON does.

use serde_json::{Value, json};

use crate::harness::assert_has;
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::stage::*;

#[tokio::test]
async fn a_paid_model_that_fails_is_billed_itself_and_its_estimate_is_kept_apart() {
    let mut provider = Provider::manual().await;
    let model = |price| {
        format!(
            "{{provider: openai, model: m, baseUrl: '{}', price: {{input: {price}, output: {price}}}}}",
            provider.url
        )
    };
    let rest = format!(
        "models: {{paid: {}, free: {}}}\nuser: {{meta: who}}\nbudgets: [{{name: cap, window: month, requests: 3, warnAt: 1}}]",
        model(1000),
        model(0)
    );
    let mut stage = Stage::legacy(HTTP, "sampling: auto, models: [paid, free]", &rest).await;
    let call = stage.send(request(1, "tools/call", json!({"name": "=work", "_meta": {"who": "dana"}}))).await;
    call.send(sample(1, "hi"));
    provider.next().await.respond(200, json!({"unreadable": true}));
    provider.next().await.answer("hi");
    assert_answered(&stage.server.receive().await.json, "hi");
    call.send(sample(2, "hi"));
    let usage =
        json!({"prompt_tokens": 11, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 8}});
    provider.next().await.respond(
        200,
        json!({"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}], "usage": usage}),
    );
    stage.server.receive().await;
    call.send(sample(3, "hi"));
    assert_refused(&stage.server.receive().await.json, "budget");

    let config = &stage.config;
    let row = config.rows(3).await.remove(0);
    let attempts: Vec<_> = row["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|each| json!([each["model"], each["outcome"]]))
        .collect();
    assert_eq!(json!([row["model"], attempts]), json!(["free", [["paid", "failed"], ["free", "answered"]]]));
    let worst = row["estimatedUsd"].as_f64().unwrap();
    let [_, free, paid] = &config.json(&["usage", "--by", "model,tool"]).await[..] else {
        panic!("not three lines")
    };
    assert_eq!(
        json!([free["tool"], free["answered"], free["inputTokens"], free["costUsd"]]),
        json!(["=work", 1, 11, 0.0])
    );
    assert_eq!(json!([paid["answered"], paid["cachedTokens"], paid["estimatedUsd"]]), json!([1, 8, worst]));
    assert!(worst > 0.1 && (paid["costUsd"].as_f64().unwrap() - worst - 0.018).abs() < 1e-9);
    assert_has(
        config.succeed(&["audit", "--id", row["id"].as_str().unwrap()]).await,
        "paid gave no answer: model `paid` failed",
    );

    config.succeed(&["mode", "approve", "--server", "docs", "--for", "1h", "--reason", "why"]).await;
    config.edit("requests: 3", "requests: 4");
    stage.sluice.process.line_with("reloaded the settings").await;
    let (records, csv) = (config.records(6).await, config.succeed(&["audit", "--csv"]).await);
    let mut csv = csv::Reader::from_reader(csv.as_bytes());
    let header = csv.headers().unwrap().clone();
    for (record, cells) in records.iter().zip(csv.records()) {
        for (field, value) in record.as_object().unwrap() {
            let column =
                header.iter().position(|name| name == field).unwrap_or_else(|| panic!("CSV lacks {field}"));
            let expected = value.as_str().map_or_else(|| value.to_string(), String::from);
            // The first eleven are as the table has them.
            assert!(
                column < 11 || *value == Value::Null || cells.as_ref().unwrap()[column] == expected,
                "{field}"
            );
        }
    }
    let usage = config.succeed(&["usage", "--by", "model,tool", "--csv"]).await;
    assert_eq!(usage.lines().next().unwrap().split(',').count(), paid.as_object().unwrap().len());
    assert_has(usage, "paid,'=work,1,0,");
}
