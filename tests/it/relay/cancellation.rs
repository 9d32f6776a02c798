//! Either side can withdraw, and the money stops with it.

use std::convert::identity;

use serde_json::json;

use crate::harness::agent::read_until;
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::stage::*;
use crate::harness::{assert_has, eventually};

async fn stage(pair: Pair, rules: &str) -> (Stage, Provider) {
    let provider = Provider::manual().await;
    (
        Stage::start(pair, &format!("sampling: auto, {rules}"), &format!("models: {{{}}}", provider.model()))
            .await,
        provider,
    )
}

async fn legacy(pair: Pair) -> (Stage, Provider) {
    let (mut stage, provider) = stage(pair, "").await;
    stage.handshake(json!({})).await;
    (stage, provider)
}

#[tokio::test]
async fn a_cancelled_call_aborts_its_model_call_and_the_server_is_told_of_both() {
    for pair in PAIRS {
        let (mut stage, mut provider) = legacy(pair).await;
        let call = stage.send(call(1)).await;
        call.send(sample(1, "hi"));
        let model_call = provider.next().await;
        stage.agent.send(cancelled(1)).await;
        model_call.aborted().await;
        let mut told = [stage.server.receive().await.json, stage.server.receive().await.json];
        told.sort_by_key(|message| message.get("id").is_some());
        assert_eq!(told[0], cancelled(1));
        assert_refused(&told[1], "cancelled");
        stage.assert_quiet(identity).await;
    }
}

#[tokio::test]
async fn a_request_that_the_server_cancels_gets_no_response_and_the_agent_never_hears_of_it() {
    for pair in PAIRS {
        let (mut stage, mut provider) = legacy(pair).await;
        let call = stage.send(call(1)).await;
        call.send(sample(1, "hi"));
        let model_call = provider.next().await;
        call.send(cancelled(1));
        model_call.aborted().await;
        assert_eq!(stage.sluice.requests(1).await[0]["reason"], "cancelled");
        stage.finish(call).await;
        stage.assert_quiet(identity).await;
    }
}

#[tokio::test]
async fn leaving_a_modern_call_aborts_its_model_call() {
    for pair in PAIRS {
        let (mut stage, mut provider) = stage(pair, "").await;
        stage.send(modern(call(1))).await.reply(input_required(json!({"a": sampling_input("hi")}), "s"));
        let model_call = provider.next().await;
        stage.agent.abandon(1).await;
        model_call.aborted().await;
        assert_eq!(stage.sluice.requests(1).await[0]["reason"], "cancelled");
        stage.assert_quiet(modern).await;
    }
}

#[tokio::test]
async fn a_legacy_agents_disconnect_cancels_nothing() {
    let (mut stage, mut provider) = legacy(HTTP).await;
    let call = stage.sample(prompt("hi")).await;
    let model_call = provider.next().await;
    stage.agent.disconnect();
    call.abandoned().await;
    model_call.answer("Paris");
    assert_answered(&stage.server.receive().await.json, "Paris");
}

#[tokio::test]
async fn the_end_of_a_session_aborts_its_model_calls() {
    for pair in PAIRS {
        let (mut stage, mut provider) = legacy(pair).await;
        let _call = stage.sample(prompt("hi")).await;
        let model_call = provider.next().await;
        stage.agent.leave().await;
        if pair.0 == Transport::Stdio {
            stage.sluice.process.signal(nix::sys::signal::Signal::SIGTERM);
        }
        model_call.aborted().await;
        assert_eq!(stage.sluice.requests(1).await[0]["reason"], "cancelled");
    }
}

#[tokio::test]
async fn a_pooled_request_lasts_until_every_call_that_it_might_belong_to_has_ended() {
    let (mut stage, mut provider) = legacy(STDIO).await;
    let (first, second) = (stage.send(call(1)).await, stage.send(call(2)).await);
    stage.server.push(sample(1, "kept")).await;
    let kept = provider.next().await;
    stage.server.push(sample(2, "orphaned")).await;
    let orphaned = provider.next().await;
    stage.finish(first).await;
    kept.answer("Paris");
    assert_answered(&stage.server.receive().await.json, "Paris");
    let _later = stage.send(call(3)).await;
    stage.finish(second).await;
    orphaned.aborted().await;
}

#[tokio::test]
async fn five_requests_run_side_by_side_while_pings_still_pass() {
    for pair in PAIRS {
        let (mut stage, mut provider) = legacy(pair).await;
        let call = stage.send(call(1)).await;
        (1..=5).for_each(|id| call.send(sample(id, "hi")));
        let mut model_calls = Vec::new();
        for _ in 1..=5 {
            model_calls.push(provider.next().await);
        }
        call.send(request(6, "ping", json!({})));
        assert_eq!(stage.agent.receive().await["method"], "ping");
        assert_eq!(stage.sluice.metric("sluice_sampling_waiting", &[r#"stage="model""#]).await, 5.0);
        for model_call in model_calls {
            model_call.answer("Paris");
            assert_answered(&stage.server.receive().await.json, "Paris");
        }
    }
}

#[tokio::test]
async fn a_waiting_call_gets_keep_alives_and_progress_that_stays_behind_the_servers() {
    let (mut stage, mut provider) = legacy(HTTP).await;
    let with_token = request(1, "tools/call", json!({"name": "a", "_meta": {"progressToken": "p"}}));
    let response = tokio::spawn(stage.agent.post(with_token).send());
    let call = stage.server.receive().await;
    call.send(notification("notifications/progress", json!({"progressToken": "p", "progress": 3})));
    stage.server.push(sample(1, "hi")).await;
    let _model_call = provider.next().await;
    let stream = read_until(&mut response.await.unwrap().unwrap(), "Waiting for a model").await;
    assert_has(&stream, ": waiting\n\n");
    assert_has(&stream, r#""progressToken":"p","progress":3.000001"#);
}

#[tokio::test]
async fn a_server_that_replies_in_plain_json_still_leaves_room_for_keep_alives() {
    let (mut stage, mut provider) = stage(HTTP, "").await;
    let response = tokio::spawn(stage.agent.post(modern(call(1))).send());
    stage.server.receive().await.reply(input_required(json!({"a": sampling_input("hi")}), "s"));
    let model_call = provider.next().await;
    let mut response = response.await.unwrap().unwrap();
    read_until(&mut response, ": waiting").await;
    model_call.answer("Paris");
    stage.server.receive().await.reply(done());
    read_until(&mut response, &result(1, done()).to_string()).await;
    eventually("the gauge to fall", async || {
        stage.sluice.metric("sluice_sampling_waiting", &[]).await == 0.0
    })
    .await;
}
