use serde_json::{Value, json};

use super::{TOKEN, chat, rules};
use crate::harness::agent::Agent;
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::stage::*;
use crate::harness::{assert_has, eventually, http};

#[tokio::test]
async fn the_door_is_shut_unless_a_server_opens_it_and_its_own_port_has_no_mcp() {
    let shut = Stage::start(HTTP, "sampling: auto", ECHO).await;
    assert_eq!(shut.complete(chat("hi")).await.unwrap().0, 401);
    assert_has(
        crate::config::parse("servers: {a: {url: 'http://a/mcp', direct: true}}").unwrap_err(),
        "needs a token",
    );

    let stage = Stage::start(HTTP, &rules(""), &format!("{ECHO}\ndirectListen: 0")).await;
    let ready: Value =
        serde_json::from_str(&stage.sluice.process.line_with(r#""message":"ready""#).await).unwrap();
    let base = ready["direct"].as_str().unwrap();
    let models = |token| http().get(format!("{base}/models")).bearer_auth(token).send();
    assert_eq!(models(TOKEN).await.unwrap().json::<Value>().await.unwrap()["data"][0]["id"], "echo");
    assert_eq!(models("another-token-of-length").await.unwrap().status(), 401);
    assert_eq!(
        Agent::http(base.replace("/v1", "/mcp/docs"))
            .post(call(1))
            .bearer_auth(TOKEN)
            .send()
            .await
            .unwrap()
            .status(),
        404
    );
}

#[tokio::test]
async fn calls_of_all_sessions_share_one_quota_between_sampling_and_the_direct_door() {
    let mut stage = Stage::legacy(HTTP, &rules("maxPerCall: 1"), ECHO).await;
    let (status, body) = stage.complete(chat("hi")).await.unwrap();
    assert_eq!((status, &body["error"]["code"]), (403, &json!("no_call")));
    let _calls = [stage.send(call(1)).await, stage.send(modern(call(2))).await];
    assert_answered(&stage.server.ask(sample(1, "hi")).await, &echoed("hi"));
    assert_eq!(stage.complete(chat("hi")).await.unwrap().1["choices"][0]["message"]["content"], echoed("hi"));
    assert_eq!(stage.complete(chat("hi")).await.unwrap().1["error"]["code"], "quota");
}

#[tokio::test]
async fn a_tool_loop_is_translated_both_ways_and_what_cannot_be_is_refused() {
    let mut provider = Provider::manual().await;
    let mut stage = Stage::legacy(
        HTTP,
        &rules("allow: [tools], maxPerCall: 9, maxTokens: 50"),
        &format!("models: {{{}}}", provider.model()),
    )
    .await;
    let _call = stage.send(call(1)).await;
    let tool_call = |id: &str| json!({"id": id, "type": "function", "function": {"name": "weather", "arguments": r#"{"city":"Paris"}"#}});
    let tool_result = |id: &str| json!({"role": "tool", "tool_call_id": id, "content": "sunny"});
    let turns = json!([{"role": "user", "content": "Weather?"}, {"role": "assistant", "content": null, "tool_calls": [tool_call("a"), tool_call("b")]}, tool_result("a"), tool_result("b")]);
    let tools = json!([{"type": "function", "function": {"name": "weather", "description": "Looks it up.", "parameters": {"type": "object", "properties": {}}}}]);
    let system = json!({"role": "developer", "content": [{"type": "text", "text": "Be brief."}]});
    let messages: Vec<_> = std::iter::once(&system).chain(turns.as_array().unwrap()).collect();
    let completion = stage.complete(
        json!({"model": "x", "messages": messages, "tools": tools, "stop": "END", "temperature": 0.5}),
    );

    let model_call = provider.next().await;
    let sent = &model_call.sent.body;
    assert!(sent["messages"][0]["content"].as_str().unwrap().ends_with("\n\nBe brief."));
    assert_eq!(json!(sent["messages"].as_array().unwrap()[1..]), turns);
    assert_eq!(
        (&sent["tools"], &sent["max_tokens"], &sent["temperature"]),
        (&tools, &json!(50), &json!(0.5))
    );
    model_call.respond(
        200,
        json!({"choices": [{"message": {"tool_calls": [tool_call("c")]}, "finish_reason": "tool_calls"}]}),
    );
    let choice = completion.await.unwrap().1["choices"][0].take();
    assert_eq!(
        (&choice["finish_reason"], &choice["message"]["tool_calls"][0]["function"]),
        (&json!("tool_calls"), &tool_call("c")["function"])
    );

    let picture = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://a.example/a.png"}}]}]);
    for (more, status, code) in [
        (json!({"n": 2}), 400, "invalid"),
        (json!({"messages": []}), 400, "invalid"),
        (json!({"messages": picture}), 403, "content"),
    ] {
        let (got, body) = stage.complete(with(chat("hi"), more)).await.unwrap();
        assert_eq!((got, &body["error"]["code"]), (status, &json!(code)));
    }
}

#[tokio::test]
async fn a_server_that_hangs_up_aborts_its_model_call() {
    let mut provider = Provider::manual().await;
    let mut stage = Stage::legacy(HTTP, &rules(""), &format!("models: {{{}}}", provider.model())).await;
    let _call = stage.send(call(1)).await;
    let completion = stage.complete(chat("hi"));
    let model_call = provider.next().await;
    completion.abort();
    model_call.aborted().await;
}

#[tokio::test]
async fn a_reload_opens_the_door_for_sessions_and_calls_that_were_open() {
    let mut stage = Stage::legacy(HTTP, "sampling: auto, maxPerCall: 2", ECHO).await;
    let open = stage.send(call(1)).await;
    assert_answered(&stage.server.ask(sample(1, "hi")).await, &echoed("hi"));
    stage.config.write("sluice.yaml", &Stage::file(&stage.server, &rules("maxPerCall: 2"), ECHO));
    stage.sluice.process.line_with("reloaded the settings").await;
    assert_eq!(stage.complete(chat("hi")).await.unwrap().0, 200);
    assert_eq!(stage.complete(chat("hi")).await.unwrap().1["error"]["code"], "quota");
    stage.finish(open).await;
    let _later = stage.send(call(2)).await;
    assert_eq!(stage.complete(chat("hi")).await.unwrap().0, 200);
}

#[tokio::test]
async fn a_task_that_was_refused_is_no_longer_an_open_call() {
    let mut stage = Stage::start(HTTP, &rules(""), &format!("{ECHO}\nlimits: {{openCalls: 2}}")).await;
    for id in ["t1", "t2", "t3"] {
        let created = json!({"resultType": "task", "taskId": id, "status": "input_required", "inputRequests": {"a": {"method": "sampling/createMessage", "params": {}}}});
        stage.exchange(modern(call(1)), created).await;
        stage.server.expect("tasks/cancel").await.reply(json!({}));
        let poll = modern(request(2, "tasks/get", json!({"taskId": id})));
        let seen = stage.exchange(poll, json!({"taskId": id, "status": "cancelled"})).await;
        assert_tool_refused(&seen["result"]["result"], "invalid");
        assert_eq!(stage.complete(chat("hi")).await.unwrap().1["error"]["code"], "no_call");
    }
}

#[tokio::test]
async fn a_parked_call_that_the_server_has_answered_gives_no_quota() {
    let mut stage =
        Stage::legacy(HTTP, &rules("models: [envelope], timeout: 1s, maxPerCall: 1000"), "").await;
    let call = stage.sample(prompt("hi")).await;
    stage.agent.receive().await;
    call.reply(done());
    let is_shut = async || stage.complete(chat("hi")).await.unwrap().1["error"]["code"] == "no_call";
    eventually("the door to shut", is_shut).await;
}
