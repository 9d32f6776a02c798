//! Past a limit, one request fails quickly and the rest carry on.

use std::convert::identity;

use serde_json::json;

use crate::harness::agent::Agent;
use crate::harness::messages::*;
use crate::harness::stage::*;
use crate::harness::{assert_has, eventually};

#[tokio::test]
async fn an_oversized_or_broken_result_fails_its_own_request_only() {
    for pair in PAIRS {
        let mut stage = Stage::legacy(pair, "", "limits: {messageBytes: 16KiB}").await;
        let bystander = stage.send(call("bystander")).await;
        let large = format!(
            r#"{{"result":{{"id":"bystander","text":"{}"}},"jsonrpc":"2.0","id":1}}"#,
            "x".repeat(100_000)
        );
        for (response, streamed, cause) in [
            (large.as_str(), true, "larger than the limit of 16384 bytes (limits.messageBytes)"),
            (large.as_str(), false, "larger than the limit of 16384 bytes"),
            (r#"{"jsonrpc":"2.0","id":1,"result":{"value":NaN}}"#, true, "is not valid JSON"),
        ] {
            let call = stage.send(call(1)).await;
            if streamed {
                call.send(response)
            } else {
                call.finish(response)
            }
            let error = stage.agent.receive().await;
            assert_eq!(error["id"], 1);
            assert_has(&error["error"]["message"], cause);
        }
        assert_has(
            &stage.server.ask(sample(5, &"x".repeat(100_000))).await["error"]["message"],
            "larger than the limit",
        );
        stage.finish(bystander).await;
    }
}

#[tokio::test]
async fn an_oversized_request_is_refused() {
    for pair in [HTTP, STDIO] {
        let mut stage = Stage::legacy(pair, "", "limits: {messageBytes: 16KiB}").await;
        stage.agent.send(request(1, "tools/call", json!({"name": "x".repeat(20_000)}))).await;
        assert_has(&stage.agent.receive().await["error"]["message"], "larger than the limit of 16384 bytes");
        stage.assert_quiet(identity).await;
    }
}

#[tokio::test]
async fn a_call_past_the_limit_of_open_ones_is_refused_until_one_ends() {
    let mut stage = Stage::legacy(HTTP, "", "limits: {openCalls: 1}").await;
    let open = stage.send(call(1)).await;
    stage.agent.send(call(2)).await;
    assert_has(
        &stage.agent.receive().await["error"]["message"],
        "1 open requests already (limits.openCalls)",
    );
    stage.finish(open).await;
    stage.assert_quiet(identity).await;
}

#[tokio::test]
async fn a_session_past_the_limit_is_refused_until_one_ends() {
    for (pair, key) in [(HTTP, "sessions"), (TO_CHILD, "processes")] {
        let mut stage = Stage::legacy(pair, "", &format!("limits: {{{key}: 1}}")).await;
        let mut second = Agent::http(stage.sluice.url("docs"));
        second.send(initialize(json!({}))).await;
        assert_has(&second.receive().await["error"]["message"], &format!("(limits.{key})"));
        stage.assert_quiet(identity).await;
        stage.agent.leave().await;
        second.send(initialize(json!({}))).await;
        while stage.server.receive().await.json["method"] != "initialize" {}
    }
}

#[tokio::test]
async fn a_slow_reader_holds_up_no_other_stream_and_little_memory() {
    for pair in [HTTP, TO_CHILD] {
        let mut stage = Stage::legacy(pair, "", "limits: {messageBytes: 1MiB}").await;
        let resident = async |stage: &Stage| stage.sluice.metric("process_resident_memory_bytes", &[]).await;
        let before = resident(&stage).await;
        let unread = tokio::spawn(
            stage
                .agent
                .post(request(1, "tools/call", json!({"name": "a", "_meta": {"progressToken": 1}})))
                .send(),
        );
        let flooded = stage.server.receive().await;
        let progress = notification(
            "notifications/progress",
            json!({"progressToken": 1, "message": "x".repeat(500_000)}),
        )
        .to_string();
        (0..200).for_each(|_| flooded.send(&progress));
        let mut unread = unread.await.unwrap().unwrap();
        for _ in 0..20 {
            stage.assert_quiet(identity).await;
        }
        let grown = resident(&stage).await - before;
        assert!(grown < 35e6, "{grown} more bytes are resident, with 100 MB unread");

        // A child has one pipe, so there the slow stream must fail. Over HTTP it only waits.
        flooded.reply(done());
        let mut tail = Vec::new();
        while let Some(chunk) = unread.chunk().await.unwrap() {
            tail.extend(chunk);
            tail.drain(..tail.len().saturating_sub(300));
        }
        assert_has(
            String::from_utf8_lossy(&tail),
            if pair == HTTP { "done" } else { "that the agent did not read" },
        );
    }
}

#[tokio::test]
async fn a_parked_call_expires() {
    let mut stage = Stage::start(HTTP, "sampling: approve", &format!("{ECHO}\nlimits: {{idle: 1s}}")).await;
    stage.exchange(modern(call(1)), input_required(json!({"a": sampling_input("hi")}), "s")).await;
    assert_eq!(stage.sluice.requests(1).await[0]["reason"], "cancelled");
    eventually("the gauge to fall", async || {
        stage.sluice.metric("sluice_sampling_waiting", &[]).await == 0.0
    })
    .await;
}
