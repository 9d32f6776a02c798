//! Forms and roots: the server's requests for them, and approver `user`.

use std::convert::identity;

use serde_json::{Value, json};

use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks};
use crate::rounds::retry;

const FORM: &str = r#"The MCP server "docs" asks to use a model: 1 message, and an answer of at most 50 tokens.

Its prompt follows. Each line that begins with ">" is the server's own words.

As the user:
> private words"#;

#[tokio::test]
async fn the_user_of_a_legacy_agent_decides_while_the_call_waits() {
    for pair in PAIRS {
        let mut stage = Stage::legacy(pair, "sampling: approve, maxTokens: 50", ECHO).await;
        let call = stage.send(call(1)).await;
        for (id, decision) in
            [accepted(true), accepted(false), json!({"action": "decline"}), json!({"action": "accept"})]
                .into_iter()
                .enumerate()
        {
            stage.server.push(sample(id, "private words")).await;
            let form = stage.agent.receive().await;
            assert_eq!(
                (&form["method"], &form["params"]["message"]),
                (&json!("elicitation/create"), &json!(FORM))
            );
            assert_eq!(form["params"]["requestedSchema"]["properties"].as_object().unwrap().len(), 1);
            stage.agent.send(result(form["id"].clone(), decision)).await;
            let response = stage.server.receive().await.json;
            if id == 0 {
                assert_answered(&response, &echoed("private words"))
            } else {
                assert_refused(&response, "denied")
            }
        }
        stage.finish(call).await;
    }
}

#[tokio::test]
async fn the_server_cannot_answer_the_form_and_one_that_times_out_is_withdrawn() {
    let mut stage = Stage::legacy(STDIO, "sampling: approve, timeout: 2s", ECHO).await;
    let _call = stage.sample(prompt("hi")).await;
    let form = stage.agent.receive().await;
    stage.server.push(result(form["id"].clone(), accepted(true))).await;
    let response = stage.server.receive().await.json;
    assert_refused(&response, "timeout");
    assert_has(response, "waited for approver `user`");
    assert_eq!(stage.agent.receive().await, cancelled(form["id"].clone()));
    stage.agent.send(result(form["id"].clone(), accepted(true))).await;
    stage.assert_quiet(identity).await;
}

#[tokio::test]
async fn the_user_of_a_modern_agent_decides_and_the_model_answers_on_the_retry() {
    for pair in PAIRS {
        let provider = Provider::answering("Paris").await;
        let mut stage = Stage::start(
            pair,
            "sampling: approve, maxTokens: 50",
            &format!("models: {{{}}}", provider.model()),
        )
        .await;
        for allow in [false, true] {
            let round = stage
                .exchange(modern(call(1)), input_required(json!({"a": sampling_input("private words")}), "s"))
                .await;
            let (key, form) = round["result"]["inputRequests"].as_object().unwrap().iter().next().unwrap();
            assert_eq!(form["params"]["message"], FORM);
            assert_eq!(provider.sent().len(), 0);
            stage.agent.send(retry(2, &round, json!({key: accepted(allow)}))).await;
            if allow {
                let resumed = stage.server.expect("tools/call").await;
                assert_eq!(resumed.params()["inputResponses"]["a"]["content"]["text"], "Paris");
                assert_lacks(&resumed.text, key);
                stage.finish(resumed).await;
            } else {
                assert_tool_refused(&stage.agent.receive().await["result"], "denied");
            }
        }
    }
}

#[tokio::test]
async fn an_agent_that_cannot_show_a_form_has_no_approver() {
    for capabilities in [json!({}), json!({"elicitation": {"url": {}}})] {
        let mut stage = Stage::start(HTTP, "sampling: approve", ECHO).await;
        stage.handshake(capabilities.clone()).await;
        assert_refused(&stage.sampled(prompt("hi")).await, "no_approver");
        let mut call = modern(call(1));
        call["params"]["_meta"][CAPABILITIES] = capabilities;
        let response = stage.exchange(call, input_required(json!({"a": sampling_input("hi")}), "s")).await;
        assert_tool_refused(&response["result"], "no_approver");
    }
}

#[tokio::test]
async fn elicitation_can_be_refused() {
    let mut stage = Stage::legacy(HTTP, "elicitation: refuse", "").await;
    let open = stage.send(call(1)).await;
    assert_eq!(
        stage.server.ask(request(1, "elicitation/create", form())).await["result"],
        json!({"action": "decline"})
    );
    stage.finish(open).await;
    stage.send(modern(call(2))).await.reply(input_required(json!({"form": form_input()}), "s"));
    let resumed = stage.server.expect("tools/call").await;
    assert_eq!(resumed.params()["inputResponses"], json!({"form": {"action": "decline"}}));
    stage.finish(resumed).await;
}

#[tokio::test]
async fn forms_past_a_calls_limit_are_declined() {
    let mut stage = Stage::legacy(HTTP, "maxElicitationsPerCall: 2", "").await;
    let open = stage.send(call(1)).await;
    for id in 1..=2 {
        open.send(request(id, "elicitation/create", form()));
        assert_eq!(stage.agent.receive().await["id"], id);
    }
    assert_eq!(
        stage.server.ask(request(3, "elicitation/create", form())).await["result"]["action"],
        "decline"
    );
    stage.finish(open).await;

    let asking = |state: &str| input_required(json!({"form": form_input()}), state);
    let accept: Value = json!({"form": {"action": "accept"}});
    let first = stage.exchange(modern(call(2)), asking("s1")).await;
    let second = stage.exchange(retry(3, &first, accept.clone()), asking("s2")).await;
    assert_eq!(second["result"], asking("s2"));
    stage.send(retry(4, &second, accept)).await.reply(asking("s3"));
    assert_eq!(stage.server.receive().await.params()["inputResponses"]["form"]["action"], "decline");
}

#[tokio::test]
async fn configured_roots_are_all_that_the_server_learns() {
    for pair in PAIRS {
        let mut stage = Stage::start(pair, "roots: ['file:///data']", "").await;
        assert_eq!(stage.handshake(json!({"roots": {"listChanged": true}})).await, json!({"roots": {}}));
        stage.agent.send(notification("notifications/roots/list_changed", json!({}))).await;
        assert_eq!(
            stage.server.ask(request(1, "roots/list", json!({}))).await["result"],
            json!({"roots": [{"uri": "file:///data"}]})
        );
        stage.assert_quiet(identity).await;
    }
}
