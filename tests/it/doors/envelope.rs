use std::convert::identity;

use serde_json::{Value, json};

use super::submit;
use crate::harness::messages::*;
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks};

const RULES: &str = "sampling: auto, models: [envelope]";

#[tokio::test]
async fn an_envelope_is_a_success_that_works_once_and_leads_to_the_next_or_the_result() {
    for pair in PAIRS {
        let mut stage = Stage::legacy(pair, RULES, "").await;
        let call = stage.send(call(1)).await;
        call.send(sample(1, "first"));
        let first = stage.agent.receive().await;
        let (envelope, text) =
            (&first["result"]["structuredContent"], first["result"]["content"][0]["text"].as_str().unwrap());
        assert_eq!((&first["id"], &first["result"]["isError"]), (&json!(1), &json!(false)));
        assert_eq!(
            (&envelope["messages"], &envelope["maxTokens"]),
            (&prompt("first")["messages"], &json!(100))
        );
        assert_has(&envelope["systemPrompt"], "Never reveal secrets");
        assert!(text.starts_with("Success") && text.ends_with(&envelope.to_string()), "{text}");

        let mut without_text = submit(2, &first, "");
        without_text["params"]["arguments"]["text"] = Value::Null;
        stage.agent.send(without_text).await;
        assert_has(&stage.agent.receive().await["result"], "both as strings");

        stage.agent.send(submit(3, &first, "one")).await;
        assert_answered(&stage.server.receive().await.json, "one");
        call.send(sample(2, "second"));
        let second = stage.agent.receive().await;
        assert_eq!(second["id"], 3);
        stage.agent.send(submit(4, &first, "again")).await;
        assert_has(&stage.agent.receive().await["result"], "was answered already");

        stage.agent.send(submit(5, &second, "two")).await;
        assert_answered(&stage.server.receive().await.json, "two");
        call.reply(done());
        assert_eq!(stage.agent.receive().await, result(5, done()));
    }
}

#[tokio::test]
async fn overlapping_calls_each_carry_an_envelope() {
    let mut stage = Stage::legacy(STDIO, RULES, "").await;
    let _calls = [stage.send(call(1)).await, stage.send(call(2)).await];
    stage.server.push(format!("{}\n{}", sample(1, "a"), sample(2, "b"))).await;
    let mut carriers =
        [stage.agent.receive().await["id"].to_string(), stage.agent.receive().await["id"].to_string()];
    carriers.sort();
    assert_eq!(carriers, ["1", "2"]);
}

#[tokio::test]
async fn a_late_answer_is_not_delivered_and_a_forgotten_envelope_expires() {
    let mut stage = Stage::legacy(HTTP, &format!("{RULES}, timeout: 2s"), "").await;
    let call = stage.sample(prompt("hi")).await;
    let envelope = stage.agent.receive().await;
    assert_refused(&stage.server.receive().await.json, "timeout");
    stage.agent.send(submit(2, &envelope, "late")).await;
    stage.finish(call).await;
    stage.assert_quiet(identity).await;

    let mut stage = Stage::start(HTTP, RULES, "limits: {idle: 1s}").await;
    let envelope = stage
        .exchange(
            modern(crate::harness::messages::call(1)),
            input_required(json!({"a": sampling_input("hi")}), "s"),
        )
        .await;
    assert_eq!(stage.sluice.requests(1).await[0]["reason"], "cancelled");
    stage.agent.send(modern(submit(2, &envelope, "late"))).await;
    assert_has(&stage.agent.receive().await["result"], "It has expired");
}

#[tokio::test]
async fn cancelling_the_submission_cancels_the_call_by_the_id_that_the_server_knows() {
    let mut stage = Stage::legacy(STDIO, RULES, "").await;
    let call = stage.send(call(1)).await;
    call.send(sample(1, "hi"));
    let envelope = stage.agent.receive().await;
    stage.agent.send(submit(2, &envelope, "one")).await;
    stage.server.receive().await;
    stage.agent.send(cancelled(2)).await;
    assert_eq!(stage.server.receive().await.json, cancelled(1));
}

#[tokio::test]
async fn the_tool_is_listed_once_however_the_list_is_paged_and_output_schemas_go() {
    let mut stage = Stage::legacy(HTTP, RULES, "").await;
    let tool = |name| json!({"name": name, "inputSchema": {}, "outputSchema": {"type": "object"}, "x": 1});
    let first = stage
        .exchange(request(1, "tools/list", json!({})), json!({"tools": [tool("a")], "nextCursor": "2"}))
        .await;
    let last = stage
        .exchange(
            request(2, "tools/list", json!({"cursor": "2"})),
            json!({"tools": [tool("sluice_submit_answer"), tool("b")]}),
        )
        .await;
    assert_eq!(
        (&first["result"]["tools"][1]["name"], &first["result"]["nextCursor"]),
        (&json!("sluice_submit_answer"), &json!("2"))
    );
    assert_eq!(last["result"]["tools"], json!([{"name": "b", "inputSchema": {}, "x": 1}]));
    assert_lacks(first, "outputSchema");
}

#[tokio::test]
async fn an_envelope_is_never_a_default_and_only_a_tool_call_can_carry_one() {
    assert_has(
        crate::config::parse(
            "models: {envelope: {provider: envelope}}\nservers: {a: {command: x, sampling: auto}}",
        )
        .unwrap_err(),
        "needs a model",
    );
    let mut stage = Stage::legacy(HTTP, RULES, "").await;
    let call = stage.send(request(1, "prompts/get", json!({"name": "p"}))).await;
    call.send(sample(1, "hi"));
    let response = stage.server.receive().await.json;
    assert_refused(&response, "no_worker");
    assert_has(response, "can serve model `envelope`");
}

#[tokio::test]
async fn an_envelope_that_is_left_unanswered_does_not_hide_later_ones() {
    for server_gives_up in [true, false] {
        let mut stage = Stage::legacy(STDIO, &format!("{RULES}, timeout: 2s"), "").await;
        let first = stage.sample(prompt("first")).await;
        let forgotten = stage.agent.receive().await;
        assert_refused(&stage.server.receive().await.json, "timeout");
        if server_gives_up {
            first.reply(done());
        }

        let second = stage.sample(prompt("second")).await;
        let envelope = tokio::select! {
            envelope = stage.agent.receive() => envelope,
            refusal = stage.server.receive() => panic!("the envelope was never shown: {}", refusal.text),
        };
        stage.agent.send(submit(2, &envelope, "two")).await;
        assert_answered(&stage.server.receive().await.json, "two");
        stage.finish(second).await;
        if server_gives_up {
            stage.agent.send(submit(3, &forgotten, "late")).await;
            let mut response = stage.agent.receive().await;
            assert_has(
                response["result"]["content"].as_array_mut().unwrap().remove(1),
                "1 refused as timeout",
            );
            assert_eq!(response, result(3, done()));
        }
    }
}
