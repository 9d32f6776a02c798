//! A modern-only agent with a legacy server.

use serde_json::{Value, json};

use super::{ACKNOWLEDGED, LOG_LEVEL, SERVER_INFO, SUBSCRIPTION, UPDATED};
use crate::harness::assert_has;
use crate::harness::messages::*;
use crate::harness::server::Server;
use crate::harness::stage::{ECHO, FROM_STDIO, HTTP, PAIRS, Pair, STDIO, Stage, Transport};

/// Takes the handshake that Sluice makes, and returns the capabilities that it declares.
pub(super) async fn accept_handshake(server: &mut Server, session: &str) -> Value {
    let initialize = server.expect("initialize").await;
    let declared = initialize.params()["capabilities"].clone();
    let capabilities =
        json!({"tools": {"listChanged": true}, "resources": {"subscribe": true}, "logging": {}, "tasks": {}});
    initialize.accept_with(
        session,
        json!({"capabilities": capabilities, "serverInfo": {"name": "docs", "version": "1"}}),
    );
    server.expect("notifications/initialized").await;
    declared
}

/// The agent has discovered the server, and keeps that one session.
async fn bridged(pair: Pair, rules: &str) -> Stage {
    let mut stage = Stage::start(pair, &format!("protocol: modern, {rules}"), ECHO).await;
    stage.agent.set_header("sluice-session", "mine");
    stage.server.turn_down_the_probe();
    stage.agent.send(modern(request(0, "server/discover", json!({})))).await;
    accept_handshake(&mut stage.server, "s1").await;
    let expected = json!({
        "supportedVersions": ["2026-07-28"],
        "capabilities": {"tools": {"listChanged": true}, "resources": {"subscribe": true}, "logging": {}},
        "resultType": "complete",
        "_meta": {SERVER_INFO: {"name": "docs", "version": "1"}},
        "ttlMs": 0,
        "cacheScope": "private",
    });
    assert_eq!(stage.agent.receive().await["result"], expected);
    stage
}

/// The agent's next request in a call, with `answer` for each input of `asked`.
fn retry(id: u32, asked: &Value, answer: Option<Value>) -> Value {
    let keys = asked["result"]["inputRequests"].as_object().unwrap().keys();
    let mut retry = modern(call(id));
    retry["params"]["inputResponses"] = keys.filter_map(|key| Some((key.clone(), answer.clone()?))).collect();
    retry["params"]["requestState"] = asked["result"]["requestState"].clone();
    retry
}

#[tokio::test]
async fn a_request_is_bridged_by_default_but_a_probe_is_not() {
    for pair in PAIRS {
        let mut stage = Stage::start(pair, "sampling: auto", ECHO).await;
        stage.server.turn_down_the_probe();
        stage.send(modern(request(0, "server/discover", json!({})))).await.fail(400, -32601);
        assert!(stage.agent.receive().await["error"].is_object(), "an agent with both eras must fall back");

        stage.agent.send(modern(call("first"))).await;
        assert_eq!(
            accept_handshake(&mut stage.server, "s1").await,
            json!({"elicitation": {}, "sampling": {}})
        );
        let call = stage.server.expect("tools/call").await;
        assert_eq!(call.params(), &json!({"name": "work", "arguments": {}, "_meta": {}}));
        if pair.1 == Transport::Http {
            let headers =
                ["mcp-protocol-version", "mcp-session-id", "mcp-method"].map(|name| call.header(name));
            assert_eq!(headers, [Some("2025-11-25"), Some("s1"), None]);
        }
        assert_answered(&stage.server.ask(sample(7, "hi")).await, &echoed("hi"));
        assert_eq!(stage.server.ask(request(8, "ping", json!({}))).await["result"], json!({}));
        assert_eq!(stage.server.ask(request(9, "roots/list", json!({}))).await["error"]["code"], -32601);
        call.reply(done());
        let response = stage.agent.receive().await;
        assert_eq!(
            (&response["id"], &response["result"]["resultType"]),
            (&json!("first"), &json!("complete"))
        );
    }
}

#[tokio::test]
async fn the_servers_request_becomes_a_round_and_progress_follows_the_agents_retry() {
    for pair in PAIRS {
        let mut stage = bridged(pair, "").await;
        let mut first = modern(call(1));
        first["params"]["_meta"]["progressToken"] = "old".into();
        let running = stage.send(first).await;
        stage.server.push(request(0, "elicitation/create", form())).await;
        let asked = stage.agent.receive().await;
        assert_eq!(asked["result"]["inputRequests"], json!({"input-1": form_input()}));

        stage.agent.send(retry(2, &asked, None)).await;
        let again = stage.agent.receive().await;
        assert_eq!(again["result"]["inputRequests"], asked["result"]["inputRequests"]);
        stage.agent.send(retry(3, &asked, Some(accepted(true)))).await;
        assert_has(&stage.agent.receive().await["error"]["message"], "was used already");

        let mut last = retry(4, &again, Some(accepted(true)));
        last["params"]["_meta"]["progressToken"] = "new".into();
        stage.agent.send(last).await;
        assert_eq!(stage.server.receive().await.json, result(0, accepted(true)));
        let token = &running.params()["_meta"]["progressToken"];
        running.send(notification("notifications/progress", json!({"progressToken": token, "progress": 1})));
        assert_eq!(stage.agent.receive().await["params"]["progressToken"], "new");
        running.reply(done());
        assert_eq!(stage.agent.receive().await["id"], 4);
    }
}

#[tokio::test]
async fn roots_that_are_asked_for_outside_a_call_arrive_before_the_next_one() {
    let mut stage = Stage::start(STDIO, "", "").await;
    stage.server.turn_down_the_probe();
    let with_roots = |mut request: Value| {
        request["params"]["_meta"][CAPABILITIES]["roots"] = json!({});
        request
    };
    stage.agent.send(with_roots(modern(request(1, "tools/list", json!({}))))).await;
    accept_handshake(&mut stage.server, "s1").await;
    stage.server.expect("ping").await.reply(json!({}));
    stage.server.expect("tools/list").await.reply(json!({"tools": []}));
    assert_eq!(stage.agent.receive().await["result"]["ttlMs"], 0);
    stage.server.push(request(0, "roots/list", json!({}))).await;
    assert_has(
        &stage.server.ask(request(1, "elicitation/create", form())).await["error"]["message"],
        "during a call",
    );

    stage.agent.send(with_roots(modern(call(2)))).await;
    let asked = stage.agent.receive().await;
    stage.agent.send(with_roots(retry(3, &asked, Some(json!({"roots": []}))))).await;
    assert_eq!(stage.server.receive().await.json, result(0, json!({"roots": []})));
    stage.server.expect("tools/call").await;
}

#[tokio::test]
async fn leaving_a_request_cancels_it_and_its_sampling() {
    for pair in PAIRS {
        let mut stage = bridged(pair, "sampling: auto").await;
        let running = stage.send(modern(call(1))).await;
        stage.agent.abandon(1).await;
        assert_eq!(
            stage.server.expect("notifications/cancelled").await.params()["requestId"],
            running.json["id"]
        );
        assert_refused(&stage.server.ask(sample(0, "hi")).await, "no_call");
        stage.assert_quiet(modern).await;
    }
}

#[tokio::test]
async fn a_subscription_gets_just_the_changes_that_it_names() {
    for pair in PAIRS {
        let mut stage = bridged(pair, "").await;
        let filter = json!({"toolsListChanged": true, "promptsListChanged": true, "resourceSubscriptions": ["a:", "b:"]});
        stage
            .agent
            .send(modern(request("sub", "subscriptions/listen", json!({"notifications": filter}))))
            .await;
        stage.server.expect("resources/subscribe").await.reply(json!({}));
        stage.server.expect("resources/subscribe").await.fail(200, -32002);
        let meta = json!({SUBSCRIPTION: "sub"});
        let honoured = json!({"toolsListChanged": true, "resourceSubscriptions": ["a:"]});
        assert_eq!(
            stage.agent.receive().await,
            notification(ACKNOWLEDGED, json!({"notifications": honoured, "_meta": meta}))
        );

        stage.server.push(notification("notifications/resources/list_changed", json!({}))).await;
        stage.server.push(notification(UPDATED, json!({"uri": "c:"}))).await;
        for change in [
            notification(UPDATED, json!({"uri": "a:"})),
            notification("notifications/tools/list_changed", json!({})),
        ] {
            stage.server.push(&change).await;
            let seen = stage.agent.receive().await;
            assert_eq!((&seen["method"], &seen["params"]["_meta"]), (&change["method"], &meta));
        }
    }
}

#[tokio::test]
async fn a_request_gets_only_the_log_messages_that_it_asks_for() {
    let mut stage = bridged(HTTP, "").await;
    let log = |level| notification("notifications/message", json!({"level": level, "data": "x"}));
    let silent = stage.send(modern(call(1))).await;
    silent.send(log("error"));
    silent.reply(done());
    assert_eq!(stage.agent.receive().await["id"], 1);

    let mut logged = modern(call(2));
    logged["params"]["_meta"][LOG_LEVEL] = "warning".into();
    stage.agent.send(logged).await;
    stage.server.expect("logging/setLevel").await.reply(json!({}));
    let running = stage.server.expect("tools/call").await;
    running.send(log("info"));
    running.send(log("error"));
    assert_eq!(stage.agent.receive().await, log("error"));
}

#[tokio::test]
async fn a_lost_session_is_begun_again_and_errors_get_the_modern_codes() {
    for pair in [HTTP, FROM_STDIO] {
        let mut stage = bridged(pair, "").await;
        stage.send(modern(request(1, "resources/read", json!({"uri": "a:"})))).await.fail(404, -32001);
        accept_handshake(&mut stage.server, "s2").await;
        let repeated = stage.server.expect("resources/read").await;
        assert_eq!(repeated.header("mcp-session-id"), Some("s2"));
        repeated.fail(200, -32002);
        assert_eq!(stage.agent.receive().await, error(1, -32602));

        let mut newer = modern(call(2));
        newer["params"]["_meta"][VERSION] = "2099-01-01".into();
        for (request, code) in
            [(newer, -32022), (modern(request(3, "tasks/get", json!({"taskId": "t"}))), -32601)]
        {
            stage.agent.send(request).await;
            assert_eq!(stage.agent.receive().await["error"]["code"], code);
        }
    }
}

#[tokio::test]
async fn a_server_that_turns_down_the_handshake_too_gets_the_request_as_it_is() {
    let mut stage = Stage::start(HTTP, "", "").await;
    stage.server.turn_down_the_probe();
    stage.agent.send(modern(call(1))).await;
    stage.server.expect("initialize").await.fail(404, -32601);
    assert_eq!(stage.server.expect("tools/call").await.json, modern(call(1)));
}

#[tokio::test]
async fn a_question_goes_with_the_newest_call_and_is_refused_once_stdin_has_ended() {
    let mut stage = bridged(STDIO, "").await;
    let (older, newer) = (stage.send(modern(call(1))).await, stage.send(modern(call(2))).await);
    stage.server.push(request(0, "elicitation/create", form())).await;
    assert_eq!(stage.agent.receive().await["id"], 2);
    stage.agent.leave().await;
    let mut told = [stage.server.receive().await.json, stage.server.receive().await.json];
    told.sort_by_key(|message| message["error"].is_object());
    assert_eq!((&told[0], &told[1]["id"]), (&cancelled(newer.json["id"].clone()), &json!(0)));
    older.reply(done());
    assert_eq!(stage.agent.receive().await["id"], 1);
}

#[tokio::test]
async fn a_server_is_probed_only_once() {
    let mut stage = Stage::start(HTTP, "", "").await;
    stage.exchange(modern(call(1)), done()).await;
    stage.server.turn_down_the_probe();
    stage.assert_quiet(modern).await;
}
