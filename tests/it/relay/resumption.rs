//! Legacy streams that close or break before their response.

use std::convert::identity;

use reqwest::Method;
use serde_json::json;

use crate::harness::agent::read_until;
use crate::harness::messages::*;
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks};

fn event(id: &str, message: impl ToString) -> String {
    format!("id: {id}\nretry: 10\ndata: {}\n\n", message.to_string())
}

#[tokio::test]
async fn a_request_that_is_replayed_on_a_resumed_stream_is_answered_once() {
    let mut stage = Stage::legacy(HTTP, "sampling: auto", ECHO).await;
    let response = tokio::spawn(stage.agent.post(call(1)).send());
    let call = stage.server.receive().await;
    call.send_bytes(event("e1", "") + &event("e2", sample(1, "first")));
    assert_answered(&stage.server.receive().await.json, &echoed("first"));
    drop(call);
    assert_eq!(response.await.unwrap().unwrap().text().await.unwrap(), event("e1", ""));

    let response = tokio::spawn(stage.agent.request(Method::GET).header("last-event-id", "e1").send());
    let resumed = stage.server.receive().await;
    assert_eq!(resumed.header("last-event-id"), Some("e1"));
    resumed.send_bytes(event("e2", sample(1, "first")) + &event("e3", sample(2, "second")));
    assert_answered(&stage.server.receive().await.json, &echoed("second"));
    resumed.send_bytes(event("e4", result(1, done())));
    assert_eq!(response.await.unwrap().unwrap().text().await.unwrap(), event("e4", result(1, done())));
    assert_refused(&stage.server.ask(sample(3, "late")).await, "no_call");
    assert_eq!(stage.sluice.metric("sluice_sampling_requests_total", &[r#"outcome="answered""#]).await, 2.0);
}

#[tokio::test]
async fn sluice_resumes_for_a_stdio_agent_and_after_a_break() {
    for pair in [HTTP, FROM_STDIO] {
        let mut stage = Stage::legacy(pair, "", "").await;
        let call = stage.send(call(1)).await;
        call.send_bytes(event("e1", notification("notifications/x", json!({}))));
        stage.agent.receive().await;
        if pair == HTTP {
            call.break_off()
        } else {
            drop(call)
        }
        let resumed = stage.server.receive().await;
        assert_eq!(
            (resumed.header("last-event-id"), resumed.header("mcp-session-id")),
            (Some("e1"), Some("s1"))
        );
        resumed.send(result(1, done()));
        assert_eq!(stage.agent.receive().await, result(1, done()));
    }
}

#[tokio::test]
async fn a_stream_that_cannot_be_resumed_ends_in_an_error() {
    for pair in [HTTP, FROM_STDIO] {
        let mut stage = Stage::legacy(pair, "", "").await;
        stage.send(call(1)).await.send_bytes(": no id\n\n");
        let response = stage.agent.receive().await;
        assert_eq!(response["id"], 1);
        assert_has(
            &response["error"]["message"],
            "`docs` broke off before it answered: it closed the stream",
        );
        stage.assert_quiet(identity).await;
    }
}

#[tokio::test]
async fn a_resumption_that_fails_gives_the_call_its_error_on_the_resumed_stream() {
    let mut stage = Stage::legacy(HTTP, "", "").await;
    let response = tokio::spawn(stage.agent.post(call(1)).send());
    stage.server.receive().await.send_bytes(event("e1", ""));
    response.await.unwrap().unwrap().text().await.unwrap();
    let response = tokio::spawn(stage.agent.request(Method::GET).header("last-event-id", "e1").send());
    stage.server.receive().await.respond(http::StatusCode::BAD_GATEWAY);
    let stream = response.await.unwrap().unwrap().text().await.unwrap();
    assert_has(&stream, r#"data: {"jsonrpc":"2.0","id":1,"error""#);
    assert_has(&stream, "cannot be resumed (HTTP 502 Bad Gateway)");
}

#[tokio::test]
async fn the_get_stream_is_opened_again_and_an_agent_can_rewind_it() {
    let mut stage = Stage::legacy(HTTP, "sampling: auto", ECHO).await;
    let _call = stage.send(call(1)).await;
    let mut first = stage.agent.request(Method::GET).send().await.unwrap();
    let note = |number: u8| notification("notifications/x", json!({"number": number}));
    stage
        .server
        .push_bytes(event("g1", note(1)) + &event("g2", sample(1, "once")) + &event("g3", note(3)))
        .await;
    assert_answered(&stage.server.receive().await.json, &echoed("once"));
    assert_lacks(read_until(&mut first, "g3").await, "once");

    stage.server.hang_up();
    let reopened = stage.server.receive().await;
    assert_eq!(reopened.header("last-event-id"), Some("g3"));
    reopened.send_bytes(": open\n\n");

    let mut second = stage.agent.request(Method::GET).header("last-event-id", "g1").send().await.unwrap();
    let rewound = stage.server.receive().await;
    assert_eq!(rewound.header("last-event-id"), Some("g1"));
    rewound
        .send_bytes(event("g2", sample(1, "once")) + &event("g3", note(3)) + &event("g4", sample(2, "next")));
    read_until(&mut second, "g3").await;
    assert_answered(&stage.server.receive().await.json, &echoed("next"));
}

#[tokio::test]
async fn a_response_that_comes_on_the_get_stream_reaches_its_request() {
    for pair in [HTTP, FROM_STDIO] {
        let mut stage = Stage::legacy(pair, "", "").await;
        stage.send(call(1)).await.respond(http::StatusCode::ACCEPTED);
        stage.server.push(result(1, done())).await;
        assert_eq!(stage.agent.receive().await, result(1, done()));
    }
}
