//! What the official clients put up with, and so Sluice does too.

use axum::response::AppendHeaders;
use http::StatusCode;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::harness::assert_has;
use crate::harness::messages::*;
use crate::harness::process::Process;
use crate::harness::server::{Received, Server};
use crate::harness::sluice::Config;
use crate::harness::stage::{ECHO, FROM_STDIO, HTTP, STDIO, Stage, Transport, initialize};

fn reply_with_cookie(request: &Received, cookie: &str) {
    request.respond(([("set-cookie", cookie)], result(request.json["id"].clone(), done()).to_string()));
}

#[tokio::test]
async fn a_stdio_agents_cookies_are_kept_for_as_long_as_its_session() {
    let mut stage = Stage::start(FROM_STDIO, "sampling: auto", ECHO).await;
    let headers = [
        ("mcp-session-id", "s1"),
        ("set-cookie", "route=a; Path=/; HttpOnly"),
        ("set-cookie", "seen=1; Expires=Fri, 01 Jan 2100 00:00:00 GMT"),
    ];
    let handshake = result(0, json!({"protocolVersion": "2025-11-25", "capabilities": {}}));
    stage.send(initialize(json!({}))).await.respond((AppendHeaders(headers), handshake.to_string()));
    stage.agent.receive().await;
    let initialized = stage.send(notification("notifications/initialized", json!({}))).await;
    assert_eq!(initialized.header("cookie"), Some("route=a; seen=1"));

    for (sent, set) in [
        ("route=a; seen=1", "seen=; Expires=Thu, 01 Jan 1970 00:00:00 GMT"),
        ("route=a", "route=b; Max-Age=60"),
        ("route=b", "not a cookie"),
    ] {
        let received = stage.send(call(1)).await;
        stage.server.push(sample(rand::random::<u32>(), "hi")).await;
        let answer = stage.server.receive().await;
        assert_eq!([received.header("cookie"), answer.header("cookie")], [Some(sent); 2]);
        reply_with_cookie(&received, set);
        stage.agent.receive().await;
    }

    stage.send(call(2)).await.respond(StatusCode::NOT_FOUND);
    stage.accept_initialize("s2").await;
    stage.server.expect("notifications/initialized").await;
    assert_eq!(stage.server.expect("tools/call").await.header("cookie"), None);
}

#[tokio::test]
async fn a_modern_stdio_agents_cookies_are_kept_too() {
    let mut stage = Stage::start(FROM_STDIO, "", "").await;
    reply_with_cookie(&stage.send(modern(call(1))).await, "route=a");
    stage.agent.receive().await;
    assert_eq!(stage.send(modern(call(2))).await.header("cookie"), Some("route=a"));
}

#[tokio::test]
async fn a_session_that_is_reported_lost_with_400_is_begun_again() {
    let mut stage = Stage::legacy(FROM_STDIO, "", "").await;
    stage.send(call(1)).await.fail(400, -32000);
    stage.server.expect("ping").await.respond((StatusCode::BAD_REQUEST, "No valid session ID provided"));
    stage.accept_initialize("s2").await;
    stage.server.expect("notifications/initialized").await;
    let repeated = stage.server.expect("tools/call").await;
    assert_eq!(repeated.header("mcp-session-id"), Some("s2"));
    stage.finish(repeated).await;
}

#[tokio::test]
async fn an_http_agent_gets_404_for_a_lost_session_and_400_for_a_faulty_request() {
    let mut stage = Stage::legacy(HTTP, "", "").await;
    for (ping_status, expected) in [(200, 400), (400, 404)] {
        let sent = tokio::spawn(stage.agent.post(call(1)).send());
        stage.server.expect("tools/call").await.fail(400, -32000);
        stage.server.expect("ping").await.fail(ping_status, -32601);
        assert_eq!(sent.await.unwrap().unwrap().status(), expected);
    }
}

#[tokio::test]
async fn events_that_hold_no_message_are_skipped_and_can_hide_none() {
    for pair in [HTTP, FROM_STDIO] {
        let mut stage = Stage::legacy(pair, "sampling: auto", ECHO).await;
        let running = stage.send(call(1)).await;
        let ambiguous = r#"{"id":5,"method":"ping","method":"sampling/createMessage"}"#;
        for event in [
            "event: ping\ndata: {}".into(),
            "event: heartbeat\ndata: {not json".into(),
            "data: {\"time\":1}".into(),
            format!("event: other\ndata: {ambiguous}"),
            format!("event: other\ndata: {}", sample(6, "hi")),
        ] {
            running.send_bytes(format!("{event}\n\n"));
        }
        assert_answered(&stage.server.receive().await.json, &echoed("hi"));
        stage.finish(running).await;
    }
}

#[tokio::test]
async fn when_stdin_ends_the_agents_questions_get_errors_and_its_calls_go_on() {
    let mut stage = Stage::legacy(STDIO, "", "").await;
    let running = stage.send(call(1)).await;
    running.send(request(0, "elicitation/create", form()));
    stage.agent.receive().await;
    stage.agent.leave().await;
    assert_has(&stage.server.receive().await.json["error"]["message"], "input has ended");
    assert_has(
        &stage.server.ask(request(1, "roots/list", json!({}))).await["error"]["message"],
        "input has ended",
    );
    assert_eq!(stage.agent.receive().await["method"], "roots/list");
    stage.finish(running).await;
    assert!(stage.sluice.process.exit().await.success());
}

#[tokio::test]
async fn sluice_does_not_wait_for_results_that_nobody_would_read() {
    let mut server = Server::start(Transport::Http).await;
    let config = Config::new(&Stage::file(&server, "", ""));
    let (mut process, mut stdin, stdout) = Process::start_piped(&mut config.command(&["proxy", "--stdio"]));
    stdin.write_all(format!("{}\n", modern(call(1))).as_bytes()).await.unwrap();
    let running = server.expect("tools/call").await;
    drop((stdin, stdout));
    assert!(process.exit().await.success());
    running.abandoned().await;
}
