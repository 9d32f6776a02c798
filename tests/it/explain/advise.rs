//! `sluice advise`.

use serde_json::{Value, json};

use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks};

#[tokio::test]
async fn it_fits_the_ordinary_calls_and_gives_a_flood_nothing() {
    let provider = Provider::answering("ok").await;
    let model = format!(
        "models: {{small: {{provider: openai, model: m, baseUrl: '{}', price: {{input: 1, output: 1}}}}}}",
        provider.url
    );
    let mut stage = Stage::legacy(HTTP, "sampling: auto", &model).await;
    let tools = json!({"tools": [{"name": "t", "inputSchema": {"type": "object"}}]});
    let greedy = with(prompt("hi"), json!({"maxTokens": 1_000_000}));
    let calls = [(3, prompt("hi")), (8, greedy), (2, prompt("hi")), (60, with(prompt("hi"), tools))];
    for (id, (count, params)) in calls.into_iter().enumerate() {
        // The flood is the only call of its tool.
        let tool = if count > 8 { "other" } else { "osprey\nx: y" };
        let call = stage.send(request(id, "tools/call", json!({"name": tool}))).await;
        for _ in 0..count {
            call.send(request(rand::random::<u32>(), "sampling/createMessage", params.clone()));
            stage.server.receive().await;
        }
        stage.finish(call).await;
    }
    let said = stage.config.succeed(&["advise", "--since", "1h"]).await;
    assert_has(&said, "Left out as floods: 1 calls, with 60 requests");
    assert_has(&said, "Of 3 calls, 1 went over a quota, and the busiest made up to 8 requests");
    assert_lacks(&said, "osprey");
    let advice: Value = serde_saphyr::from_str(&said).unwrap();
    assert_eq!(advice["servers"], json!({"docs": {"maxPerCall": 10, "maxTokens": 1024, "allow": []}}));
    // Twice the 13 requests of 18 tokens, and twice a reservation of about 1,250.
    assert_eq!(advice["budgets"][0]["usd"], 0.003);
    assert_eq!(stage.config.succeed(&["advise", "--since", "2099-01-01"]).await, "");
}

#[tokio::test]
async fn a_busy_call_is_not_averaged_away_by_idle_ones_beside_it() {
    let mut stage = Stage::legacy(TO_CHILD, "sampling: auto", ECHO).await;
    let _calls = [stage.send(call(1)).await, stage.send(call(2)).await, stage.send(call(3)).await];
    for id in 0..9 {
        assert_answered(&stage.server.ask(sample(id, "hi")).await, &echoed("hi"));
    }
    assert_has(stage.config.succeed(&["advise"]).await, "maxPerCall: 12\n");
}
