//! Models `agent` and `server`, and provider `mcp`.

use serde_json::json;

use super::answer;
use crate::harness::messages::*;
use crate::harness::server::Server;
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks};

#[tokio::test]
async fn the_agent_gets_only_the_checked_prompt_and_its_refusal_is_final() {
    for pair in PAIRS {
        let mut stage =
            Stage::start(pair, "sampling: auto, maxTokens: 10, models: [agent, echo]", ECHO).await;
        stage.handshake(json!({"sampling": {}})).await;
        let call = stage
            .sample(with(prompt("hi"), json!({"includeContext": "allServers", "metadata": {"a": 1}})))
            .await;
        let asked = stage.agent.receive().await;
        assert_eq!(
            asked["params"],
            with(prompt("hi"), json!({"maxTokens": 10, "systemPrompt": asked["params"]["systemPrompt"]}))
        );
        stage.agent.send(result(asked["id"].clone(), answer("12345678"))).await;
        assert_eq!(stage.server.receive().await.json["result"], answer("12345678"));
        let row = stage.config.records(1).await.remove(0);
        assert_eq!(
            (&row["model"], &row["outputTokens"], &row["estimated"]),
            (&json!("agent"), &json!(2), &json!(true))
        );

        call.send(sample("second", "hi"));
        let asked = stage.agent.receive().await;
        stage.agent.send(json!({"jsonrpc": "2.0", "id": asked["id"], "error": {"code": -1, "message": "User rejected"}})).await;
        assert_refused(&stage.server.receive().await.json, "denied");
    }
}

#[tokio::test]
async fn an_agents_request_never_reaches_a_model_server_but_through_the_gate() {
    let mut stage = Stage::legacy(STDIO, "", "").await;
    stage.agent.send(notification("sampling/createMessage", prompt("hi"))).await;
    stage.agent.send(sample(1, "hi")).await;
    assert_refused(&stage.agent.receive().await, "off");
    stage.assert_quiet(std::convert::identity).await;
}

#[tokio::test]
async fn provider_mcp_starts_a_lost_session_again_and_withdraws_a_job() {
    let mut model = Server::start(Transport::Http).await;
    let mut stage = Stage::legacy(
        HTTP,
        "sampling: auto",
        &format!("models: {{llm: {{provider: mcp, baseUrl: '{}', apiKey: sk-1}}}}", model.url),
    )
    .await;
    let call = stage.send(call(1)).await;
    call.send(sample(1, "hi"));
    for session in ["lost", "second"] {
        let reply = result(0, json!({"protocolVersion": "2025-06-18"})).to_string();
        model.expect("initialize").await.respond(([("mcp-session-id", session)], reply));
        model.expect("notifications/initialized").await;
        let asked = model.expect("sampling/createMessage").await;
        assert_eq!(
            (asked.header("mcp-session-id"), asked.header("authorization")),
            (Some(session), Some("Bearer sk-1"))
        );
        let error = json!({"jsonrpc": "2.0", "id": asked.json["id"], "error": {"code": -32603, "message": "secret words"}});
        if session == "lost" { asked.respond(http::StatusCode::NOT_FOUND) } else { asked.send(error) }
    }
    let response = stage.server.receive().await.json;
    assert_refused(&response, "model_error");
    assert_has(stage.sluice.process.line_with("the provider failed").await, "JSON-RPC error -32603");
    assert_lacks(format!("{response}{}", stage.sluice.process.output()), "secret words");

    call.send(sample(2, "hi"));
    model.expect("sampling/createMessage").await.fail(400, -32000);
    model.expect("ping").await.fail(400, -32000);
    model.expect("initialize").await.accept("third");
    model.expect("notifications/initialized").await;
    let asked = model.expect("sampling/createMessage").await;
    call.send(cancelled(2));
    assert_eq!(model.receive().await.json, cancelled(asked.json["id"].clone()));
}
