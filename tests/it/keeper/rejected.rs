//! Rows that the keeper will never take as they are sent, and the other rows behind them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::StreamExt;
use serde_json::{Value, json};
use sluice::protocol::{KeeperFault, KeeperResponse};

use crate::harness::eventually;
use crate::harness::messages::{assert_answered, assert_refused, echoed, prompt, request, with};
use crate::harness::nats::Nats;
use crate::harness::stage::{ECHO, HTTP, Stage};

/// A prompt with this cap stands for one whose row has a value that the older keeper does not know.
const NEW_VALUE: u64 = 77;

/// Stands between the sidecar and the real keeper, which gets the rest under another agent's name. One row that
/// it cannot read makes it reject the whole batch.
async fn play_older_keeper(nats: &Nats, is_upgraded: Arc<AtomicBool>) {
    let options =
        async_nats::ConnectOptions::new().custom_inbox_prefix("sluice.reply.default.relayed.keeper");
    let client = options.connect(&nats.url).await.unwrap();
    let mut messages = client.subscribe("older.keeper").await.unwrap();
    client.flush().await.unwrap();
    tokio::spawn(async move {
        while let Some(message) = messages.next().await {
            let sent: Value = serde_json::from_slice(&message.payload).unwrap();
            let mut closings = sent["close"].as_array().into_iter().flatten();
            let has_new_value = closings.any(|closing| closing["row"]["maxTokensRequested"] == NEW_VALUE);
            let response = if has_new_value && !is_upgraded.load(Ordering::Relaxed) {
                json!(Err::<KeeperResponse, _>(KeeperFault::Invalid("it cannot be read".into())))
                    .to_string()
                    .into()
            } else {
                let Ok(response) = client.request("sluice.keeper.default.relayed", message.payload).await
                else {
                    continue;
                };
                response.payload
            };
            client.publish(message.reply.unwrap(), response).await.unwrap();
        }
    });
}

#[tokio::test]
async fn a_row_that_an_older_keeper_cannot_read_blocks_no_other_and_is_stored_after_the_upgrade() {
    let nats = Nats::with(r#"mappings: {"sluice.keeper.default.default": "older.keeper"}"#).await;
    let is_upgraded = Arc::<AtomicBool>::default();
    play_older_keeper(&nats, is_upgraded.clone()).await;
    let mut stage =
        Stage::legacy(HTTP, "sampling: auto", &format!("nats: {{url: '{}'}}\n{ECHO}", nats.url)).await;
    let _worker = stage.config.serve(&["model"]).await;
    let empty = |max_tokens: u64| with(prompt(""), json!({"messages": [], "maxTokens": max_tokens}));
    for max_tokens in [NEW_VALUE, 1] {
        assert_refused(&stage.sampled(empty(max_tokens)).await, "invalid");
    }
    assert_answered(&stage.sampled(prompt("hi")).await, &echoed("hi"));
    stage.config.records(2).await;
    assert_eq!(stage.sluice.metric("sluice_audit_backlog", &[]).await, 1.0);

    is_upgraded.store(true, Ordering::Relaxed);
    assert_eq!(stage.config.records(3).await[2]["maxTokensRequested"], NEW_VALUE);
    eventually("the backlog to clear", async || {
        stage.sluice.metric("sluice_audit_backlog", &[]).await == 0.0
    })
    .await;
    assert_eq!(stage.sluice.metric("sluice_audit_dropped_total", &[]).await, 0.0);
}

/// The keeper adds the labels, so a batch that the broker takes can still make an entry that it does not.
#[tokio::test]
async fn rows_that_are_too_large_for_the_broker_together_are_stored_apart() {
    const ROWS: usize = 64;
    let nats = Nats::with("max_payload: 16KB").await;
    let agents =
        format!("agents: {{default/default: {{servers: [docs], labels: {{team: {}}}}}}}", "x".repeat(600));
    let rest = format!("nats: {{url: '{}'}}\n{agents}\n{ECHO}", nats.url);
    let mut stage = Stage::legacy(HTTP, "sampling: auto, maxPerCall: 1", &rest).await;
    let _worker = stage.config.serve(&["model"]).await;

    // They gather while there is no keeper.
    stage.keeper.as_mut().unwrap().process.kill().await;
    let call = stage.sample(json!({})).await;
    (1..ROWS).for_each(|id| call.send(request(id, "sampling/createMessage", json!({}))));
    for _ in 0..ROWS {
        stage.server.receive().await;
    }
    stage.finish(call).await;

    let _keeper = stage.config.serve(&["keeper"]).await;
    assert_answered(&stage.sampled(prompt("hi")).await, &echoed("hi"));
    eventually("every row", async || stage.sluice.metric("sluice_audit_backlog", &[]).await == 0.0).await;
    assert_eq!(
        stage.config.json(&["usage"]).await.iter().map(|line| line["refused"].as_u64().unwrap()).sum::<u64>(),
        ROWS as u64
    );
}
