//! A request is sent once, and gets no response but its own.

use http::StatusCode;
use serde_json::json;

use crate::harness::assert_has;
use crate::harness::messages::*;
use crate::harness::stage::*;

#[tokio::test]
async fn a_response_with_another_id_is_not_taken_for_the_requests_own() {
    for pair in [HTTP, FROM_STDIO] {
        let mut stage = Stage::legacy(pair, "", "").await;
        let first = stage.send(call(1)).await;
        first.send(result(777, json!({"for": "someone else"})));
        stage.finish(first).await;

        stage.send(call(2)).await.finish(result(777, json!({"for": "someone else"})));
        let response = stage.agent.receive().await;
        assert_eq!(response["id"], 2);
        assert_has(&response["error"]["message"], "with the id of another request");
    }
}

#[tokio::test]
async fn a_response_on_the_stream_of_another_request_reaches_its_own() {
    let mut stage = Stage::legacy(HTTP, "", "").await;
    let (first, second) = (stage.send(call(1)).await, stage.send(call(2)).await);
    first.send(result(2, json!({"for": 2})));
    stage.finish(first).await;
    second.send_bytes(": nothing more\n\n");
    drop(second);
    assert_eq!(stage.agent.receive().await, result(2, json!({"for": 2})));
}

#[tokio::test]
async fn an_error_without_an_id_and_an_id_in_quotes_still_answer_the_request() {
    let mut stage = Stage::legacy(HTTP, "", "").await;
    let error = json!({"code": -32600, "message": "no"});
    stage.send(call(1)).await.finish(json!({"jsonrpc": "2.0", "id": null, "error": error}));
    assert_eq!(stage.agent.receive().await, json!({"jsonrpc": "2.0", "id": 1, "error": error}));
    stage.send(call(2)).await.finish(result("2", done()));
    assert_eq!(stage.agent.receive().await, result(2, done()));
}

#[tokio::test]
async fn a_call_is_not_posted_again_after_a_redirect_that_may_have_run_it() {
    for status in [StatusCode::SEE_OTHER, StatusCode::FOUND, StatusCode::NOT_MODIFIED] {
        let mut stage = Stage::start(HTTP, "", "").await;
        stage.send(modern(call(1))).await.respond((status, [("location", "/mcp")]));
        tokio::select! {
            response = stage.agent.receive() => assert_has(&response["error"]["message"], &status.to_string()),
            again = stage.server.receive() => panic!("posted again: {}", again.text),
        }
        stage.assert_quiet(modern).await;
    }
}
