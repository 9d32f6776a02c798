//! A legacy agent with a modern-only server.

use serde_json::{Value, json};

use super::{ACKNOWLEDGED, LOG_LEVEL, SERVER_INFO, SUBSCRIPTION, UPDATED};
use crate::harness::messages::{self, *};
use crate::harness::server::Received;
use crate::harness::stage::{ECHO, HTTP, PAIRS, Pair, STDIO, Stage, TO_CHILD, Transport, initialize};
use crate::harness::{assert_has, eventually};

/// Returns the stage, and the result of the handshake.
async fn bridged(pair: Pair, rules: &str, rest: &str, capabilities: Value) -> (Stage, Value) {
    let mut stage = Stage::start(pair, rules, &format!("{ECHO}\n{rest}")).await;
    let mut handshake = initialize(json!({"elicitation": {}, "roots": {}, "tasks": {"list": {}}}));
    handshake["params"]["protocolVersion"] = "2025-06-18".into();
    stage.send(handshake).await.fail(400, -32022);
    stage.server.expect("server/discover").await.reply(json!({
        "supportedVersions": ["2026-07-28"],
        "capabilities": capabilities,
        "instructions": "Be kind.",
        "_meta": {SERVER_INFO: {"name": "docs", "version": "2"}},
    }));
    let result = stage.agent.receive().await["result"].take();
    stage.agent.send(notification("notifications/initialized", json!({}))).await;
    (stage, result)
}

async fn ready(pair: Pair, rules: &str) -> Stage {
    bridged(pair, rules, "", json!({"tools": {}})).await.0
}

fn acknowledge(listen: &Received) {
    let params = json!({"_meta": {SUBSCRIPTION: listen.json["id"]}, "notifications": listen.params()["notifications"]});
    listen.send(notification(ACKNOWLEDGED, params));
}

async fn assert_cancelled(stage: &mut Stage, pair: Pair, request: &Received) {
    match pair.1 {
        Transport::Http => request.abandoned().await,
        Transport::Stdio => {
            assert_eq!(
                stage.server.expect("notifications/cancelled").await.params()["requestId"],
                request.json["id"]
            );
        }
    }
}

#[tokio::test]
async fn sluice_makes_the_handshake_and_repeats_it_in_each_request() {
    for pair in PAIRS {
        let offered =
            json!({"tools": {}, "logging": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}});
        let (mut stage, result) = bridged(pair, "sampling: auto", "", offered).await;
        let expected = json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}, "logging": {}, "extensions": {}},
            "serverInfo": {"name": "docs", "version": "2"},
            "instructions": "Be kind.",
        });
        assert_eq!(result, expected);
        for own in [request(1, "ping", json!({})), request(2, "logging/setLevel", json!({"level": "error"}))]
        {
            stage.agent.send(own).await;
            assert_eq!(stage.agent.receive().await["result"], json!({}));
        }

        let call = stage
            .send(request(3, "tools/call", json!({"name": "work", "_meta": {"progressToken": "p"}})))
            .await;
        let meta = &call.params()["_meta"];
        assert_eq!(meta[CAPABILITIES], json!({"elicitation": {}, "roots": {}, "sampling": {}}));
        assert_eq!((&meta[CLIENT_INFO]["name"], &meta[LOG_LEVEL]), (&json!("test"), &json!("error")));
        if pair.1 == Transport::Http {
            let headers =
                ["mcp-protocol-version", "mcp-name", "mcp-session-id"].map(|name| call.header(name));
            assert_eq!(headers, [Some("2026-07-28"), Some("work"), None]);
        }
        call.send(notification(
            "notifications/progress",
            json!({"progressToken": meta["progressToken"], "progress": 1}),
        ));
        assert_eq!(stage.agent.receive().await["params"], json!({"progressToken": "p", "progress": 1}));
        call.reply(with(done(), json!({"resultType": "complete"})));
        assert_eq!(stage.agent.receive().await, messages::result(3, done()));
    }
}

#[tokio::test]
async fn a_round_becomes_requests_to_the_agent_and_its_sampling_stays_with_sluice() {
    for pair in PAIRS {
        let mut stage = ready(pair, "sampling: auto, maxPerCall: 1").await;
        let inputs = json!({"a": sampling_input("hi"), "b": form_input(), "c": {"method": "roots/list"}});
        stage.send(call(1)).await.reply(input_required(inputs, "s1"));
        for _ in 0..2 {
            let asked = stage.agent.receive().await;
            let answer = match asked["method"].as_str().unwrap() {
                "roots/list" => json!({"roots": []}),
                "elicitation/create" if asked["params"] == form() => accepted(true),
                _ => panic!("{asked}"),
            };
            stage.agent.send(result(asked["id"].clone(), answer)).await;
        }
        let retry = stage.server.expect("tools/call").await;
        let responses = &retry.params()["inputResponses"];
        assert_eq!(responses["a"]["content"]["text"], echoed("hi"));
        assert_eq!((&responses["b"], &responses["c"]), (&accepted(true), &json!({"roots": []})));
        assert_eq!(retry.params()["requestState"], "s1");

        // The quota is the call's, through all its rounds.
        retry.reply(input_required(json!({"a": sampling_input("more")}), "s2"));
        let response = stage.agent.receive().await;
        assert_eq!(response["id"], 1);
        assert_tool_refused(&response["result"], "quota");
    }
}

#[tokio::test]
async fn a_cancellation_reaches_the_server_or_withdraws_the_question() {
    for pair in PAIRS {
        let mut stage = ready(pair, "sampling: approve, approvers: [user]").await;
        let running = stage.send(call(1)).await;
        stage.agent.send(cancelled(1)).await;
        assert_cancelled(&mut stage, pair, &running).await;

        stage.send(call(2)).await.reply(input_required(json!({"a": sampling_input("hi")}), "s"));
        let asked = stage.agent.receive().await;
        stage.agent.send(cancelled(2)).await;
        assert_eq!(stage.agent.receive().await, cancelled(asked["id"].clone()));
        assert_eq!(stage.sluice.requests(1).await[0]["reason"], "cancelled");
        stage.assert_quiet(|request| request).await;
    }
}

#[tokio::test]
async fn changes_come_from_a_subscription_that_follows_the_agents() {
    for pair in PAIRS {
        let offered =
            json!({"tools": {"listChanged": true}, "prompts": {}, "resources": {"subscribe": true}});
        let (mut stage, _) = bridged(pair, "", "", offered).await;
        stage.agent.listen().await;
        let first = stage.server.expect("subscriptions/listen").await;
        assert_eq!(first.params()["notifications"], json!({"toolsListChanged": true}));
        acknowledge(&first);
        first.send(notification(
            "notifications/tools/list_changed",
            json!({"_meta": {SUBSCRIPTION: first.json["id"]}}),
        ));
        assert_eq!(
            stage.agent.receive().await,
            notification("notifications/tools/list_changed", json!({"_meta": {}}))
        );

        stage.agent.send(request(1, "resources/subscribe", json!({"uri": "note://a"}))).await;
        let second = stage.server.expect("subscriptions/listen").await;
        assert_eq!(second.params()["notifications"]["resourceSubscriptions"], json!(["note://a"]));
        acknowledge(&second);
        assert_eq!(stage.agent.receive().await, result(1, json!({})));
        assert_cancelled(&mut stage, pair, &first).await;

        // The server ends it, as when it restarts.
        second.reply(json!({"resultType": "complete"}));
        let third = stage.server.expect("subscriptions/listen").await;
        acknowledge(&third);
        third.send(notification(
            UPDATED,
            json!({"uri": "note://a", "_meta": {SUBSCRIPTION: third.json["id"]}}),
        ));
        assert_eq!(stage.agent.receive().await["params"]["uri"], "note://a");
    }
}

#[tokio::test]
async fn what_a_legacy_client_would_misread_is_changed() {
    let mut stage = ready(HTTP, "").await;
    let tools = json!([{"name": "a", "outputSchema": {"type": "array"}}, {"name": "b", "outputSchema": {"type": "object"}}]);
    let listed =
        stage.exchange(request(1, "tools/list", json!({})), json!({"tools": tools, "ttlMs": 5})).await;
    assert_eq!(listed["result"], json!({"tools": [{"name": "a"}, tools[1]]}));
    let called = stage.exchange(call(2), json!({"content": [], "structuredContent": [1, 2]})).await;
    assert_eq!(called["result"], json!({"content": [{"type": "text", "text": "[1,2]"}]}));

    let sent = tokio::spawn(stage.agent.post(request(3, "no/such", json!({}))).send());
    stage.server.expect("no/such").await.fail(404, -32601);
    assert_eq!(sent.await.unwrap().unwrap().status(), 200, "404 would end the session");
}

#[tokio::test]
async fn a_round_that_cannot_be_answered_ends_the_call_with_the_cause() {
    let (mut stage, _) = bridged(STDIO, "", "limits: {rounds: 2}", json!({})).await;
    stage.send(call(1)).await.reply(input_required(json!({"a": form_input()}), "s"));
    let asked = stage.agent.receive().await;
    stage.agent.send(error(asked["id"].clone(), -32601)).await;
    assert_has(&stage.agent.receive().await["error"]["message"], "needs elicitation/create");

    stage.send(call(2)).await.reply(input_required(json!({"a": {"method": "tools/call"}}), "s"));
    assert_has(&stage.agent.receive().await["error"]["message"], "a kind of input");

    let task =
        stage.exchange(call(4), json!({"resultType": "task", "taskId": "t", "status": "working"})).await;
    assert_has(&task["error"]["message"], "a kind of result");

    stage.agent.send(call(3)).await;
    for _ in 0..3 {
        stage.server.expect("tools/call").await.reply(input_required(json!({}), "later"));
    }
    assert_has(&stage.agent.receive().await["error"]["message"], "limits.rounds");
}

#[tokio::test]
async fn a_session_ends_when_it_is_deleted_or_left_idle() {
    for is_deleted in [true, false] {
        let (mut stage, _) = bridged(HTTP, "", "limits: {sessions: 1, idle: 1s}", json!({})).await;
        let held = async || stage.sluice.metric("sluice_memory_used_bytes", &[]).await;
        if is_deleted {
            stage.agent.leave().await;
        } else {
            // A request would count as a use of the session, so its memory is watched instead.
            eventually("the session to be counted", async || held().await > 0.0).await;
            let before = held().await;
            eventually("the session to expire", async || held().await < before).await;
        }
        assert_eq!(stage.agent.post(request(1, "ping", json!({}))).send().await.unwrap().status(), 404);
    }
}

#[tokio::test]
async fn a_handshake_that_fails_for_another_reason_is_not_bridged() {
    let mut stage = Stage::start(HTTP, "", "").await;
    stage.send(initialize(json!({}))).await.fail(200, -32602);
    stage.server.expect("server/discover").await.fail(400, -32000);
    assert_eq!(stage.agent.receive().await, error(0, -32602));

    stage.send(initialize(json!({}))).await.fail(503, -32000);
    assert_eq!(stage.agent.receive().await, error(0, -32000));
    stage.handshake(json!({})).await;
}

#[tokio::test]
async fn a_shared_childs_log_message_is_shown_only_if_one_request_can_be_meant() {
    let mut stage = ready(TO_CHILD, "").await;
    let log = |text| notification("notifications/message", json!({"level": "info", "data": text}));
    let (first, second) = (stage.send(call(1)).await, stage.send(call(2)).await);
    first.send(log("whose?"));
    stage.finish(second).await;
    first.send(log("the first's"));
    assert_eq!(stage.agent.receive().await, log("the first's"));
}
