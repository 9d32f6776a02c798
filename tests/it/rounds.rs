//! Modern calls, whose server asks by `input_required`.

use serde_json::{Value, json};

use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks};

/// The agent's retry of `call`, after `round`.
pub(crate) fn retry(id: i32, round: &Value, responses: Value) -> Value {
    let params = json!({"name": "work", "arguments": {}, "inputResponses": responses, "requestState": round["result"]["requestState"]});
    modern(request(id, "tools/call", params))
}

#[tokio::test]
async fn sluice_answers_each_round_and_the_agent_sees_only_the_end() {
    for pair in PAIRS {
        let mut stage = Stage::start(pair, "sampling: auto", ECHO).await;
        let first = stage.send(modern(call(1))).await;
        assert_eq!(first.params()["_meta"][CAPABILITIES], json!({"elicitation": {}, "sampling": {}}));
        let first_id = first.json["id"].clone();
        let round = input_required(json!({"a": sampling_input("one"), "b": sampling_input("two")}), "STATE");
        first.finish(result(first_id.clone(), round).to_string().replace("STATE", r"\u0073\/1"));

        let second = stage.server.expect("tools/call").await;
        assert_ne!(second.json["id"], first_id);
        assert_has(&second.text, r#""requestState":"\u0073\/1""#);
        let responses = &second.params()["inputResponses"];
        assert_eq!(
            [&responses["a"]["content"]["text"], &responses["b"]["content"]["text"]],
            [&echoed("one"), &echoed("two")]
        );
        if pair.1 == Transport::Http {
            assert_eq!(
                (second.header("mcp-method"), second.header("mcp-name")),
                (Some("tools/call"), Some("work"))
            );
        }
        second.send(notification("notifications/message", json!({"data": "halfway"})));
        second.reply(json!({"resultType": "input_required", "requestState": "s2"}));

        let third = stage.server.expect("tools/call").await;
        assert_eq!(
            (third.params().get("inputResponses"), &third.params()["requestState"]),
            (None, &json!("s2"))
        );
        third.reply(json!({"resultType": "input_required", "inputRequests": {"c": sampling_input("three")}}));

        let fourth = stage.server.expect("tools/call").await;
        assert_eq!(fourth.params().get("requestState"), None);
        assert_eq!(fourth.params()["inputResponses"].as_object().unwrap().keys().collect::<Vec<_>>(), ["c"]);
        fourth.reply(done());
        assert_eq!(stage.agent.receive().await["params"]["data"], "halfway");
        assert_eq!(stage.agent.receive().await, result(1, done()));
    }
}

#[tokio::test]
async fn a_refusal_ends_a_tool_call_as_an_error_result_and_any_other_call_as_an_error() {
    let mut stage = Stage::start(HTTP, "", "").await;
    let round = input_required(json!({"a": sampling_input("hi"), "b": form_input()}), "s");
    assert_tool_refused(&stage.exchange(modern(call(1)), round.clone()).await["result"], "off");
    for (method, params) in
        [("prompts/get", json!({"name": "p"})), ("resources/read", json!({"uri": "note://a"}))]
    {
        assert_refused(&stage.exchange(modern(request(2, method, params)), round.clone()).await, "off");
    }
    stage.assert_quiet(modern).await;
}

#[tokio::test]
async fn prompts_and_resources_may_sample_and_other_requests_may_not() {
    let mut stage = Stage::start(HTTP, "sampling: auto", ECHO).await;
    let round = input_required(json!({"a": sampling_input("hi")}), "s");
    for (method, params) in
        [("prompts/get", json!({"name": "p"})), ("resources/read", json!({"uri": "note://a"}))]
    {
        stage.send(modern(request(1, method, params))).await.reply(round.clone());
        let retry = stage.server.expect(method).await;
        assert_eq!(retry.params()["inputResponses"]["a"]["content"]["text"], echoed("hi"));
        stage.finish(retry).await;
    }
    assert_refused(&stage.exchange(modern(request(2, "tools/list", json!({}))), round).await, "no_call");
}

#[tokio::test]
async fn a_round_that_is_over_the_quota_spends_nothing() {
    let provider = Provider::answering("Paris").await;
    let mut stage = Stage::start(HTTP, "sampling: auto", &format!("models: {{{}}}", provider.model())).await;
    let inputs: serde_json::Map<_, _> =
        (0..1000).map(|key| (key.to_string(), sampling_input("hi"))).collect();
    assert_tool_refused(
        &stage.exchange(modern(call(1)), input_required(inputs.into(), "s")).await["result"],
        "quota",
    );
    assert_eq!(provider.sent().len(), 0);
    assert_eq!(stage.sluice.metric("sluice_sampling_requests_total", &[]).await, 6.0);
}

#[tokio::test]
async fn held_answers_and_the_quota_survive_a_round_with_the_agent_and_a_replay_buys_nothing() {
    for pair in PAIRS {
        let provider = Provider::answering("Paris").await;
        let rules = "sampling: auto, maxPerCall: 1, roots: ['file:///data']";
        let mut stage = Stage::start(pair, rules, &format!("models: {{{}}}", provider.model())).await;
        let inputs =
            json!({"a": sampling_input("hi"), "form": form_input(), "roots": {"method": "roots/list"}});
        let round = stage.exchange(modern(call(1)), input_required(inputs, "servers-own")).await;
        assert_eq!(round["result"]["inputRequests"], json!({"form": form_input()}));
        assert_lacks(&round, "Paris");

        let again = retry(2, &round, json!({"form": {"action": "accept"}, "a": "forged", "roots": "forged"}));
        let mut other_tool = again.clone();
        other_tool["params"]["name"] = "other".into();
        stage.agent.send(other_tool).await;
        assert_eq!(stage.agent.receive().await["error"]["code"], -32602);

        let resumed = stage.send(again.clone()).await;
        let (state, responses) = (&resumed.params()["requestState"], &resumed.params()["inputResponses"]);
        assert_eq!((state, &responses["a"]["content"]["text"]), (&json!("servers-own"), &json!("Paris")));
        assert_eq!(
            (&responses["form"], &responses["roots"]),
            (&json!({"action": "accept"}), &json!({"roots": [{"uri": "file:///data"}]}))
        );
        resumed.reply(input_required(json!({"b": sampling_input("more")}), "s"));
        let end = stage.agent.receive().await;
        assert_eq!(end["id"], 2);
        assert_tool_refused(&end["result"], "quota");

        stage.agent.send(again).await;
        assert_has(&stage.agent.receive().await["error"]["message"], "was used already");
        assert_eq!(provider.sent().len(), 1);
    }
}

#[tokio::test]
async fn a_round_without_sampling_passes_untouched() {
    let mut stage = Stage::start(HTTP, "sampling: auto", ECHO).await;
    let asked =
        input_required(json!({"form": form_input(), "roots": {"method": "roots/list"}}), "servers-own");
    let round = stage.exchange(modern(call(1)), asked.clone()).await;
    assert_eq!(round, result(1, asked));
    let resumed = stage.send(retry(2, &round, json!({"form": {"action": "decline"}}))).await;
    assert_eq!((&resumed.json["id"], &resumed.params()["requestState"]), (&json!(2), &json!("servers-own")));
}

#[tokio::test]
async fn rounds_are_capped() {
    let mut stage = Stage::start(HTTP, "sampling: auto", &format!("{ECHO}\nlimits: {{rounds: 3}}")).await;
    stage.send(modern(call(1))).await.reply(input_required(json!({"a": sampling_input("hi")}), "s"));
    for _ in 0..3 {
        stage
            .server
            .expect("tools/call")
            .await
            .reply(json!({"resultType": "input_required", "requestState": "s"}));
    }
    assert_has(
        &stage.agent.receive().await["error"]["message"],
        "still asks for input after 3 rounds (limits.rounds)",
    );
    stage.assert_quiet(modern).await;
}

#[tokio::test]
async fn a_round_that_may_have_arrived_is_never_sent_again() {
    let mut stage = Stage::start(HTTP, "sampling: auto", ECHO).await;
    stage.send(modern(call(1))).await.reply(input_required(json!({"a": sampling_input("hi")}), "s"));
    stage.server.expect("tools/call").await.break_off();
    let response = stage.agent.receive().await;
    assert_eq!(response["id"], 1);
    assert_has(&response["error"]["message"], "broke off before it answered");
    stage.assert_quiet(modern).await;
}
