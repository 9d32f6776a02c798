//! Sessions begin, end, expire and outlive either side.

use http::StatusCode;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;

use crate::harness::agent::Agent;
use crate::harness::messages::*;
use crate::harness::sluice::Config;
use crate::harness::stage::*;
use crate::harness::{assert_has, closed_port, eventually};

#[tokio::test]
async fn a_lost_session_is_a_404_for_an_http_agent() {
    let mut stage = Stage::legacy(HTTP, "", "").await;
    let response = tokio::spawn(stage.agent.post(call(1)).send());
    stage.server.receive().await.respond((StatusCode::NOT_FOUND, "Session not found"));
    let response = response.await.unwrap().unwrap();
    assert_eq!(response.status(), 404);
    assert_has(response.text().await.unwrap(), "answered HTTP 404 Not Found: Session not found");
}

#[tokio::test]
async fn a_lost_session_is_started_again_for_a_stdio_agent() {
    for pair in [FROM_STDIO, STDIO] {
        let mut stage = Stage::legacy(pair, "sampling: auto", ECHO).await;
        if pair == STDIO {
            let _call = stage.send(call(0)).await;
            stage.server.hang_up();
            assert_has(&stage.agent.receive().await["error"]["message"], "`docs` ended");
            stage.agent.send(call(1)).await;
        } else {
            stage.send(call(1)).await.respond(StatusCode::NOT_FOUND);
        }
        assert_eq!(stage.accept_initialize("s2").await, json!({"elicitation": {}, "sampling": {}}));
        stage.server.expect("notifications/initialized").await;
        let call = stage.server.expect("tools/call").await;
        if pair == FROM_STDIO {
            assert_eq!(
                (call.header("mcp-session-id"), call.header("mcp-protocol-version")),
                (Some("s2"), Some("2025-11-25"))
            );
        }
        assert_answered(&stage.server.ask(sample(1, "hi")).await, &echoed("hi"));
        stage.finish(call).await;
    }
}

#[tokio::test]
async fn a_session_with_a_remote_server_outlives_a_restart_of_sluice() {
    let mut stage = Stage::start(HTTP, "sampling: auto", ECHO).await;
    tokio::spawn(stage.agent.post(call(1)).header("mcp-session-id", "from-before").send());
    let call = stage.server.expect("tools/call").await;
    assert_eq!(call.header("mcp-session-id"), Some("from-before"));
    stage.server.push(sample(1, "hi")).await;
    let answer = stage.server.receive().await;
    assert_eq!(answer.header("mcp-session-id"), Some("from-before"));
    assert_answered(&answer.json, &echoed("hi"));
}

#[tokio::test]
async fn an_agent_that_leaves_ends_the_servers_session() {
    for pair in [HTTP, FROM_STDIO] {
        let mut stage = Stage::legacy(pair, "", "").await;
        stage.agent.leave().await;
        let end = stage.server.receive().await;
        assert_eq!((&end.method, end.header("mcp-session-id")), (&Method::DELETE, Some("s1")));
        if pair == FROM_STDIO {
            assert!(stage.sluice.process.exit().await.success());
        }
    }
}

#[tokio::test]
async fn a_quiet_agent_keeps_its_session_for_as_long_as_it_answers_pings() {
    let mut stage = Stage::legacy(HTTP, "", "limits: {idle: 2s}").await;
    stage.agent.listen().await;
    let ping = stage.agent.receive().await;
    assert_eq!(ping["method"], "ping");
    stage.agent.send(result(ping["id"].clone(), json!({}))).await;
    assert_eq!(stage.agent.receive().await["method"], "ping");
    // Its stream is still open, as that of an agent which has vanished would be.
    assert_eq!(stage.server.receive().await.method, Method::DELETE);
}

#[tokio::test]
async fn a_server_that_refuses_the_connection_gives_that_request_an_error() {
    let (_held, port) = closed_port();
    let config =
        Config::new(&format!("servers: {{docs: {{url: 'http://127.0.0.1:{port}/mcp?key=secret'}}}}"));
    let sluice = config.proxy().await;
    let mut agent = Agent::http(sluice.url("docs"));
    agent.send(initialize(json!({}))).await;
    let response = agent.receive().await;
    assert_eq!(response["id"], 0);
    assert_has(&response["error"]["message"], "the MCP server `docs` cannot be reached: Connection refused");
    crate::harness::assert_lacks(format!("{response}{}", sluice.process.output()), "secret");
}

#[tokio::test]
async fn protocol_legacy_turns_a_probe_away_in_the_way_that_clients_fall_back_on() {
    let probe = modern(request(1, "server/discover", json!({})));
    let mut stage = Stage::start(HTTP, "protocol: legacy", "").await;
    let response = stage.agent.post(&probe).send().await.unwrap();
    assert_eq!(response.status(), 400);
    assert_has(response.text().await.unwrap(), "-32600");
    stage.handshake(json!({})).await;

    let mut stage = Stage::start(STDIO, "protocol: legacy", "").await;
    stage.agent.send(&probe).await;
    assert_eq!(stage.agent.receive().await["error"]["code"], -32601);
    stage.handshake(json!({})).await;
}

#[tokio::test]
async fn sigterm_lets_an_open_call_finish_and_does_not_wait_for_a_quiet_stream() {
    for pair in PAIRS {
        let mut stage = Stage::legacy(pair, "sampling: auto", ECHO).await;
        assert_eq!(
            (stage.sluice.admin("/healthz").await.status(), stage.sluice.admin("/readyz").await.status()),
            (StatusCode::OK, StatusCode::OK)
        );
        stage.agent.listen().await;
        let open = stage.send(call(1)).await;
        stage.sluice.process.signal(Signal::SIGTERM);
        eventually("readiness to end", async || stage.sluice.admin("/readyz").await.status() == 503).await;
        stage.agent.send(call(2)).await;
        assert_has(&stage.agent.receive().await["error"]["message"], "shutting down");
        assert_answered(&stage.server.ask(sample(1, "hi")).await, &echoed("hi"));
        stage.finish(open).await;
        assert!(stage.sluice.process.exit().await.success());
        crate::harness::assert_lacks(stage.sluice.process.output(), "work still open");
    }
}

#[tokio::test]
async fn a_second_signal_ends_open_calls_with_an_error() {
    let mut stage = Stage::legacy(HTTP, "", "").await;
    let _open = stage.send(call(1)).await;
    stage.sluice.process.signal(Signal::SIGTERM);
    stage.sluice.process.signal(Signal::SIGINT);
    assert_has(
        &stage.agent.receive().await["error"]["message"],
        "the session ended before the server answered",
    );
    assert!(stage.sluice.process.exit().await.success());
}

#[tokio::test]
async fn a_session_id_that_the_server_does_not_accept_takes_no_place() {
    let mut stage = Stage::start(HTTP, "", "limits: {sessions: 2}").await;
    for (number, status) in [400, 401, 500, 400].into_iter().enumerate() {
        let request = stage.agent.post(request(1, "ping", json!({}))).bearer_auth("token");
        let mut response = tokio::spawn(request.header("mcp-session-id", format!("stale-{number}")).send());
        tokio::select! {
            ping = stage.server.receive() => ping.respond(StatusCode::from_u16(status).unwrap()),
            refused = &mut response => panic!("{}", refused.unwrap().unwrap().text().await.unwrap()),
        }
        if status == 400 {
            stage.server.expect("ping").await.respond(StatusCode::BAD_REQUEST);
        }
        assert_eq!(response.await.unwrap().unwrap().status(), if status == 400 { 404 } else { status });
    }
    stage.handshake(json!({})).await;
}

#[tokio::test]
async fn a_get_stream_that_has_been_open_is_tried_again_after_a_404() {
    let mut stage = Stage::legacy(HTTP, "sampling: auto", ECHO).await;
    let _call = stage.send(call(1)).await;
    stage.server.push_bytes("id: e1\ndata:\n\n").await;
    stage.server.hang_up();
    let reconnect = stage.server.receive().await;
    assert_eq!(reconnect.header("last-event-id"), Some("e1"));
    reconnect.respond(StatusCode::NOT_FOUND);
    assert_answered(&stage.server.ask(sample(1, "hi")).await, &echoed("hi"));
}
