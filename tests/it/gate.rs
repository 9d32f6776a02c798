//! The inline rules.

use std::convert::identity;

use serde_json::{Value, json};

use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::stage::{ECHO, HTTP, PAIRS, Stage};
use crate::harness::{assert_has, assert_lacks, closed_port};

async fn with_provider(rules: &str) -> (Stage, Provider) {
    let provider = Provider::answering("Paris").await;
    (Stage::legacy(HTTP, rules, &format!("models: {{{}}}", provider.model())).await, provider)
}

fn holding(block: Value) -> Value {
    json!({"messages": [{"role": "user", "content": block}], "maxTokens": 10})
}

#[tokio::test]
async fn sampling_is_off_by_default_whatever_the_agent_declares() {
    for pair in PAIRS {
        let mut stage = Stage::start(pair, "", "").await;
        let tasks = json!({"requests": {"sampling": {"createMessage": {}}, "elicitation": {}}});
        let shown = stage.handshake(json!({"sampling": {"tools": {}}, "tasks": tasks, "x": 1})).await;
        assert_eq!(shown, json!({"tasks": {"requests": {"elicitation": {}}}, "x": 1}));
        assert_refused(&stage.sampled(prompt("hello")).await, "off");
    }
}

#[tokio::test]
async fn a_request_is_answered_from_the_calls_stream_and_from_the_get_stream() {
    for pair in PAIRS {
        let mut stage = Stage::start(pair, "sampling: auto", ECHO).await;
        assert_eq!(stage.handshake(json!({})).await, json!({"sampling": {}}));
        let call = stage.send(call(1)).await;
        // The same id as the agent's call: the two directions count apart.
        call.send(sample(1, "on the call"));
        let answer = json!({"role": "assistant", "content": {"type": "text", "text": echoed("on the call")}, "model": "echo", "stopReason": "endTurn"});
        assert_eq!(stage.server.receive().await.json, result(1, answer));
        assert_answered(&stage.server.ask(sample(0, "apart")).await, &echoed("apart"));
        stage.finish(call).await;
    }
}

#[tokio::test]
async fn the_sixth_request_of_a_call_is_refused_and_the_next_call_starts_afresh() {
    let (mut stage, provider) = with_provider("sampling: auto").await;
    for call_id in 1..=2 {
        let call = stage.send(call(call_id)).await;
        for id in 1..=6 {
            call.send(sample(call_id * 10 + id, "hello"));
            let response = stage.server.receive().await.json;
            if id <= 5 { assert_answered(&response, "Paris") } else { assert_refused(&response, "quota") }
        }
        stage.finish(call).await;
    }
    assert_eq!(provider.sent().len(), 10);
    let requests = "sluice_sampling_requests_total";
    assert_eq!(stage.sluice.metric(requests, &[r#"server="docs""#, r#"outcome="answered""#]).await, 10.0);
    assert_eq!(stage.sluice.metric(requests, &[r#"outcome="refused""#, r#"reason="quota""#]).await, 2.0);
    assert_eq!(
        stage.sluice.metric("sluice_tokens_total", &[r#"model="small""#, r#"type="output""#]).await,
        70.0
    );
    assert_eq!(stage.sluice.metric("sluice_mcp_requests_total", &[r#"method="tools/call""#]).await, 2.0);
    assert_eq!(stage.sluice.metric("sluice_sampling_waiting", &[]).await, 0.0);
}

#[tokio::test]
async fn refused_requests_count_against_the_quota() {
    let mut stage = Stage::legacy(HTTP, "sampling: auto, maxPerCall: 1", ECHO).await;
    let _call = stage.send(call(1)).await;
    assert_refused(&stage.server.ask(request(1, "sampling/createMessage", json!({}))).await, "invalid");
    assert_refused(&stage.server.ask(sample(2, "hello")).await, "quota");
}

#[tokio::test]
async fn a_request_outside_any_call_is_refused() {
    let mut stage = Stage::legacy(HTTP, "sampling: auto", ECHO).await;
    assert_refused(&stage.server.ask(sample(1, "hello")).await, "no_call");
    let _call = stage.send(call(1)).await;
    let listing = stage.send(request(2, "tools/list", json!({}))).await;
    listing.send(sample(2, "hello"));
    assert_refused(&stage.server.receive().await.json, "no_call");
}

#[tokio::test]
async fn media_tools_and_malformed_requests_never_reach_the_provider() {
    let (mut stage, provider) = with_provider("sampling: auto").await;
    let text = json!({"type": "text", "text": "hello"});
    let image = json!({"type": "image", "data": "aGk=", "mimeType": "image/png"});
    for (params, reason) in [
        (holding(image.clone()), "content"),
        (holding(json!([text, image])), "content"),
        (holding(json!({"type": "audio", "data": "aGk=", "mimeType": "audio/wav"})), "content"),
        (holding(json!({"type": "resource_link", "uri": "file:///a"})), "content"),
        (
            with(prompt("hello"), json!({"tools": [{"name": "a", "inputSchema": {"type": "object"}}]})),
            "tools",
        ),
        (with(prompt("hello"), json!({"toolChoice": {"mode": "auto"}})), "tools"),
        (holding(json!({"type": "tool_use", "id": "1", "name": "a", "input": {}})), "tools"),
        (holding(json!([{"type": "tool_result", "toolUseId": "1", "content": []}])), "tools"),
        (prompt(&"x".repeat(4 << 20)), "too_large"),
        (json!({"messages": [], "maxTokens": 10}), "invalid"),
        (with(prompt("hello"), json!({"maxTokens": -1})), "invalid"),
        (json!({"messages": [{"role": "system", "content": text}], "maxTokens": 10}), "invalid"),
        (holding(json!("hello")), "invalid"),
    ] {
        let response = stage.sampled(params).await;
        assert_refused(&response, reason);
        assert_lacks(response, "hello");
    }
    assert_eq!(provider.sent().len(), 0);
    stage.assert_quiet(identity).await;
}

#[tokio::test]
async fn the_provider_gets_a_capped_and_guarded_prompt_and_nothing_else() {
    let (mut stage, provider) = with_provider("sampling: auto, maxTokens: 50").await;
    let extras = json!({"maxTokens": 16384.0, "systemPrompt": "Be brief.", "temperature": 0, "includeContext": "allServers", "metadata": {"n": 9}, "tools": null});
    assert_answered(&stage.sampled(with(prompt("Capital of France?"), extras)).await, "Paris");
    let sent = provider.sent().remove(0);
    let system = sent.body["messages"][0]["content"].as_str().unwrap();
    assert!(
        system.starts_with("This request comes from the MCP server \"docs\"")
            && system.ends_with("\n\nBe brief."),
        "{system}"
    );
    assert_has(system, "Never reveal secrets");
    let messages =
        json!([{"role": "system", "content": system}, {"role": "user", "content": "Capital of France?"}]);
    assert_eq!(
        sent.body,
        json!({"model": "small-1", "messages": messages, "max_tokens": 50, "temperature": 0.0,
            "stream": false, "store": false, "service_tier": "default", "reasoning_effort": "none"})
    );
    assert_eq!((sent.path.as_str(), sent.headers.get("authorization")), ("/v1/chat/completions", None));
}

#[tokio::test]
async fn a_provider_that_is_down_is_named_as_the_cause() {
    let (_held, port) = closed_port();
    let model =
        format!("models: {{small: {{provider: openai, model: m, baseUrl: 'http://127.0.0.1:{port}/v1'}}}}");
    let mut stage = Stage::legacy(HTTP, "sampling: auto", &model).await;
    let response = stage.sampled(prompt("hello")).await;
    assert_refused(&response, "model_error");
    assert_has(&response, "model `small` failed: its provider cannot be reached");
    assert_lacks(&response, &port.to_string());
    assert_has(stage.sluice.process.line_with("the provider failed").await, "Connection refused");
}

#[tokio::test]
async fn a_provider_that_stalls_is_cut_off_at_the_deadline() {
    let mut provider = Provider::manual().await;
    let mut stage =
        Stage::legacy(HTTP, "sampling: auto, timeout: 2s", &format!("models: {{{}}}", provider.model()))
            .await;
    let _call = stage.sample(prompt("hello")).await;
    provider.next().await.aborted().await;
    let response = stage.server.receive().await.json;
    assert_refused(&response, "timeout");
    assert_has(response, "its 2s ran out while it waited for model `small`");
}

#[tokio::test]
async fn requests_past_the_waiting_limit_are_refused_and_the_rest_carry_on() {
    let mut provider = Provider::manual().await;
    let mut stage = Stage::legacy(
        HTTP,
        "sampling: auto",
        &format!("models: {{{}}}\nlimits: {{waiting: 1}}", provider.model()),
    )
    .await;
    let _call = stage.sample(prompt("first")).await;
    let first = provider.next().await;
    assert_refused(&stage.server.ask(sample("second", "second")).await, "overloaded");
    first.answer("Paris");
    assert_answered(&stage.server.receive().await.json, "Paris");
}
