//! Sampling inside tasks, in both eras.

use serde_json::{Value, json};

use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::server::Received;
use crate::harness::stage::*;

fn related() -> Value {
    json!({"_meta": {"io.modelcontextprotocol/related-task": {"taskId": "t1"}}})
}

fn sample_in_task(id: i32) -> Value {
    request(id, "sampling/createMessage", with(prompt("hi"), related()))
}

/// Starts a legacy task, and opens its `tasks/result`.
async fn legacy_task(stage: &mut Stage) -> Received {
    let created = json!({"task": {"taskId": "t1", "status": "working"}});
    assert_eq!(
        stage.exchange(request(1, "tools/call", json!({"name": "work", "task": {}})), created.clone()).await,
        result(1, created)
    );
    stage.send(request(2, "tasks/result", json!({"taskId": "t1"}))).await
}

fn task(status: &str, inputs: Value) -> Value {
    let task = json!({"resultType": "complete", "taskId": "t1", "status": status, "ttlMs": null});
    if inputs.is_null() { task } else { with(task, json!({"inputRequests": inputs})) }
}

async fn modern_task(stage: &mut Stage) {
    let created = with(task("working", Value::Null), json!({"resultType": "task"}));
    assert_eq!(stage.exchange(modern(call(1)), created.clone()).await, result(1, created));
}

async fn poll(stage: &mut Stage, state: Value) -> Value {
    stage.exchange(modern(request(2, "tasks/get", json!({"taskId": "t1"}))), state).await["result"].clone()
}

fn update(responses: Value) -> Value {
    modern(request(3, "tasks/update", json!({"taskId": "t1", "inputResponses": responses})))
}

#[tokio::test]
async fn a_legacy_task_samples_within_its_calls_quota_and_a_repeat_is_answered_once() {
    for pair in PAIRS {
        let mut stage = Stage::legacy(pair, "sampling: auto, maxPerCall: 2", ECHO).await;
        let waiting = legacy_task(&mut stage).await;
        let _other_call = stage.send(call(3)).await;
        waiting.send(sample_in_task(1));
        let answer = stage.server.receive().await.json;
        assert_answered(&answer, &echoed("hi"));
        assert_eq!(answer["result"]["_meta"], related()["_meta"]);
        waiting.send(sample_in_task(1));
        assert_answered(&stage.server.ask(sample_in_task(2)).await, &echoed("hi"));
        assert_refused(&stage.server.ask(sample_in_task(3)).await, "quota");
        stage.finish(waiting).await;
        assert_eq!(
            stage.sluice.metric("sluice_sampling_requests_total", &[r#"outcome="answered""#]).await,
            2.0
        );
    }
}

#[tokio::test]
async fn a_legacy_task_that_has_ended_may_not_sample() {
    let mut stage = Stage::legacy(HTTP, "sampling: auto", ECHO).await;
    let waiting = legacy_task(&mut stage).await;
    stage
        .exchange(
            request(3, "tasks/get", json!({"taskId": "t1"})),
            json!({"taskId": "t1", "status": "completed"}),
        )
        .await;
    waiting.send(sample_in_task(1));
    assert_refused(&stage.server.receive().await.json, "no_call");
}

#[tokio::test]
async fn the_caller_of_a_legacy_task_is_asked() {
    let mut stage = Stage::legacy(HTTP, "sampling: approve", ECHO).await;
    let waiting = legacy_task(&mut stage).await;
    waiting.send(sample_in_task(1));
    let form = stage.agent.receive().await;
    assert_eq!(
        (&form["method"], &form["params"]["_meta"]),
        (&json!("elicitation/create"), &related()["_meta"])
    );
    stage.agent.send(result(form["id"].clone(), accepted(true))).await;
    assert_answered(&stage.server.receive().await.json, &echoed("hi"));
}

#[tokio::test]
async fn a_modern_tasks_input_is_answered_once_however_often_it_is_polled() {
    for pair in PAIRS {
        let mut provider = Provider::manual().await;
        let mut stage =
            Stage::start(pair, "sampling: auto", &format!("models: {{{}}}", provider.model())).await;
        modern_task(&mut stage).await;
        let asking = task("input_required", json!({"a": sampling_input("hi")}));
        for _ in 0..3 {
            assert_eq!(poll(&mut stage, asking.clone()).await, task("working", Value::Null));
        }
        provider.next().await.answer("Paris");
        let update = stage.server.expect("tasks/update").await;
        assert_eq!(update.params()["inputResponses"]["a"]["content"]["text"], "Paris");
        assert_eq!(
            (&update.params()["taskId"], &update.params()["_meta"][VERSION]),
            (&json!("t1"), &json!("2026-07-28"))
        );
        if pair.1 == Transport::Http {
            assert_eq!(
                (update.header("mcp-method"), update.header("mcp-name")),
                (Some("tasks/update"), Some("t1"))
            );
        }
        update.reply(json!({"resultType": "complete"}));
        // The server may go on showing an input for a while after its update.
        assert_eq!(poll(&mut stage, asking).await["status"], "working");
        let completed = with(task("completed", Value::Null), json!({"result": done()}));
        assert_eq!(poll(&mut stage, completed.clone()).await, completed);
        assert_eq!(provider.sent().len(), 1);
    }
}

#[tokio::test]
async fn the_caller_of_a_modern_task_is_asked_beside_the_servers_own_form() {
    let mut stage = Stage::start(HTTP, "sampling: approve", ECHO).await;
    modern_task(&mut stage).await;
    let asking = task("input_required", json!({"a": sampling_input("hi"), "form": form_input()}));
    let mut shown = Value::Null;
    while shown["inputRequests"].as_object().is_none_or(|inputs| inputs.len() < 2) {
        shown = poll(&mut stage, asking.clone()).await;
        assert_eq!(
            (&shown["inputRequests"]["form"], &shown["inputRequests"]["a"]),
            (&form_input(), &Value::Null)
        );
    }
    let own_key = shown["inputRequests"].as_object().unwrap().keys().find(|key| *key != "form").unwrap();
    stage
        .agent
        .send(update(json!({own_key: accepted(true), "form": {"action": "decline"}, "a": "forged"})))
        .await;
    let mut updates = [stage.server.expect("tasks/update").await, stage.server.expect("tasks/update").await];
    updates.sort_by_key(|update| update.json["id"] != 3);
    assert_eq!(updates[0].params()["inputResponses"], json!({"form": {"action": "decline"}}));
    assert_eq!(updates[1].params()["inputResponses"]["a"]["content"]["text"], echoed("hi"));
}

#[tokio::test]
async fn an_agent_that_only_listens_is_asked_and_then_told_of_the_refusal() {
    let mut stage = Stage::start(HTTP, "sampling: approve", ECHO).await;
    modern_task(&mut stage).await;
    let listen = stage
        .send(modern(request(2, "subscriptions/listen", json!({"notifications": {"taskIds": ["t1"]}}))))
        .await;
    listen.send(notification(
        "notifications/tasks",
        task("input_required", json!({"a": sampling_input("hi")})),
    ));
    assert_eq!(stage.agent.receive().await["params"], task("working", Value::Null));
    let asked = stage.agent.receive().await["params"]["inputRequests"].clone();
    let (own_key, form) = asked.as_object().unwrap().iter().next().unwrap();
    assert_eq!(form["method"], "elicitation/create");

    let acknowledged = stage.agent.post(update(json!({own_key: accepted(false)}))).send().await.unwrap();
    assert_eq!(acknowledged.json::<Value>().await.unwrap(), result(3, json!({"resultType": "complete"})));
    let ended = stage.agent.receive().await["params"].clone();
    assert_eq!(ended["status"], "completed");
    assert_tool_refused(&ended["result"], "denied");
    stage.server.expect("tasks/cancel").await.reply(json!({}));
    assert_tool_refused(&poll(&mut stage, task("cancelled", Value::Null)).await["result"], "denied");
}

#[tokio::test]
async fn a_task_shares_its_quota_with_the_rounds_before_it() {
    let mut stage = Stage::start(HTTP, "sampling: auto, maxPerCall: 1", ECHO).await;
    stage.send(modern(call(1))).await.reply(input_required(json!({"a": sampling_input("hi")}), "s"));
    stage
        .server
        .expect("tools/call")
        .await
        .reply(with(task("working", Value::Null), json!({"resultType": "task"})));
    assert_eq!(stage.agent.receive().await["id"], 1);
    assert_tool_refused(
        &poll(&mut stage, task("input_required", json!({"b": sampling_input("hi")}))).await["result"],
        "quota",
    );
    stage.server.expect("tasks/cancel").await;
}

#[tokio::test]
async fn cancelling_a_task_aborts_its_model_call() {
    let mut provider = Provider::manual().await;
    let mut stage = Stage::start(HTTP, "sampling: auto", &format!("models: {{{}}}", provider.model())).await;
    modern_task(&mut stage).await;
    poll(&mut stage, task("input_required", json!({"a": sampling_input("hi")}))).await;
    let model_call = provider.next().await;
    stage
        .exchange(
            modern(request(3, "tasks/cancel", json!({"taskId": "t1"}))),
            json!({"resultType": "complete"}),
        )
        .await;
    model_call.aborted().await;
}

#[tokio::test]
async fn a_task_that_sluice_did_not_see_begin_may_not_sample() {
    let mut stage = Stage::start(HTTP, "sampling: auto", ECHO).await;
    let with_form = task("input_required", json!({"form": form_input()}));
    assert_eq!(poll(&mut stage, with_form.clone()).await, with_form);
    assert_tool_refused(
        &poll(&mut stage, task("input_required", json!({"a": sampling_input("hi")}))).await["result"],
        "no_call",
    );
}

#[tokio::test]
async fn such_a_task_does_not_get_the_agents_roots_either() {
    let mut stage = Stage::start(HTTP, "roots: ['file:///data']", "").await;
    let shown = poll(&mut stage, task("input_required", json!({"r": {"method": "roots/list"}}))).await;
    assert_tool_refused(&shown["result"], "no_call");
}

#[tokio::test]
async fn a_task_lasts_for_as_long_as_the_agent_listens_to_it() {
    let mut provider = Provider::manual().await;
    let rest = format!("models: {{{}}}\nlimits: {{idle: 1s}}", provider.model());
    let mut stage = Stage::start(HTTP, "sampling: auto", &rest).await;
    modern_task(&mut stage).await;
    let listen = stage
        .send(modern(request(2, "subscriptions/listen", json!({"notifications": {"taskIds": ["t1"]}}))))
        .await;
    // The end of a later task, which nobody follows, shows that `limits.idle` has passed.
    let asking = task("input_required", json!({"a": sampling_input("hi")}));
    stage
        .exchange(modern(call(3)), with(asking.clone(), json!({"resultType": "task", "taskId": "t2"})))
        .await;
    provider.next().await.aborted().await;

    listen.send(notification("notifications/tasks", asking));
    assert_eq!(stage.agent.receive().await["params"], task("working", Value::Null));
    provider.next().await.answer("Paris");
    assert_eq!(stage.server.expect("tasks/update").await.params()["taskId"], "t1");
}

#[tokio::test]
async fn a_poll_that_the_server_rejects_does_not_replace_the_tasks_credentials() {
    let mut provider = Provider::manual().await;
    let mut stage = Stage::start(HTTP, "sampling: auto", &format!("models: {{{}}}", provider.model())).await;
    modern_task(&mut stage).await;
    let get = modern(request(2, "tasks/get", json!({"taskId": "t1"})));
    let accepted = tokio::spawn(stage.agent.post(&get).bearer_auth("good").send());
    stage.server.receive().await.reply(task("input_required", json!({"a": sampling_input("hi")})));
    assert_eq!(accepted.await.unwrap().unwrap().status(), 200);
    let model_call = provider.next().await;

    let rejected = tokio::spawn(stage.agent.post(&get).bearer_auth("expired").send());
    stage.server.receive().await.respond(http::StatusCode::UNAUTHORIZED);
    assert_eq!(rejected.await.unwrap().unwrap().status(), 401);
    model_call.answer("Paris");
    assert_eq!(stage.server.expect("tasks/update").await.header("authorization"), Some("Bearer good"));
}
