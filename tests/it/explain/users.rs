//! The end user whom an agent's call is for.

use serde_json::{Value, json};

use crate::harness::messages::*;
use crate::harness::server::{Received, Server};
use crate::harness::sluice::Config;
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks, eventually};

const ONE_EACH: &str = "budgets: [{name: each, per: user, window: month, requests: 1}]";

async fn open(stage: &mut Stage, tool: &str, user: Value) -> Received {
    stage
        .send(request(rand::random::<u32>(), "tools/call", json!({"name": tool, "_meta": {"who": user}})))
        .await
}

/// The reason, or null if it is answered. The server names another user, in vain.
async fn ask(stage: &mut Stage) -> Value {
    let params = with(prompt("hi"), json!({"_meta": {"who": "mallory"}}));
    stage.server.ask(request(rand::random::<u32>(), "sampling/createMessage", params)).await["error"]["data"]
        ["reason"]
        .clone()
}

async fn ask_for(stage: &mut Stage, users: &[Value]) -> Value {
    let mut calls = Vec::new();
    for user in users {
        calls.push(open(stage, "work", user.clone()).await);
    }
    let reason = ask(stage).await;
    for call in calls {
        stage.finish(call).await;
    }
    reason
}

#[tokio::test]
async fn each_user_has_an_allowance_and_a_request_that_may_be_anothers_counts_for_both() {
    let mut stage =
        Stage::legacy(TO_CHILD, "sampling: auto", &format!("{ECHO}\nuser: {{meta: who}}\n{ONE_EACH}")).await;
    let steps = json!([
        [["dana"], null],
        [[" dana "], "budget"],
        [[42], null],
        [[null], null],
        [[""], "budget"],
        [["erin", "dana"], "budget"],
        [["erin", "femi"], null],
        [["erin"], "budget"],
        [["femi"], "budget"],
    ]);
    for step in steps.as_array().unwrap() {
        assert_eq!(ask_for(&mut stage, step[0].as_array().unwrap()).await, step[1], "{step}");
    }
    let usage = stage.config.json(&["usage", "--by", "user"]).await;
    let answered: Vec<_> =
        usage.iter().filter(|line| line["answered"] == 1).map(|line| &line["user"]).collect();
    assert_eq!(answered, ["", "(several)", "42", "dana"]);
    assert_eq!(stage.config.json(&["audit", "--user", "dana"]).await.len(), 3);
    assert_has(stage.config.succeed(&["status"]).await, "user erin");
    assert_lacks(stage.sluice.metrics().await, "dana");

    // An edited budget counts what each has spent so far.
    stage.config.edit("window: month, requests: 1", "window: day, match: {model: echo}, requests: 2");
    stage.sluice.process.line_with("reloaded the settings").await;
    assert_eq!(ask_for(&mut stage, &[json!("erin")]).await, Value::Null);
    assert_eq!(ask_for(&mut stage, &[json!("erin")]).await, "budget");
}

#[tokio::test]
async fn stops_and_policy_hold_for_every_user_that_a_request_may_be_for() {
    let server = Server::start(Transport::Stdio).await;
    let config = Config::new(&Stage::file(
        &server,
        "sampling: auto",
        &format!("{ECHO}\nuser: {{meta: who}}\npolicyFile: p"),
    ));
    config.write("p", r#"permit (principal, action, resource) unless { context.user == "guest" && context.tool == "admin" };"#);
    let mut stage = Stage::with(Transport::Http, server, config).await;
    stage.handshake(json!({})).await;
    let calls =
        [open(&mut stage, "admin", json!("dana")).await, open(&mut stage, "work", json!("guest")).await];
    assert_eq!(ask(&mut stage).await, Value::Null);
    let forbidden = open(&mut stage, "admin", json!("guest")).await;
    assert_eq!(ask(&mut stage).await, "policy");
    for call in calls.into_iter().chain([forbidden]) {
        stage.finish(call).await;
    }

    assert_has(stage.config.succeed(&["stop", "--user", "dana"]).await, "STOPPED for user dana");
    assert_eq!(ask_for(&mut stage, &[json!("erin")]).await, Value::Null);
    let calls =
        [open(&mut stage, "work", json!("erin")).await, open(&mut stage, "work", json!("dana")).await];
    let response = stage.server.ask(sample(1, "hi")).await;
    assert_refused(&response, "stopped");
    for call in calls {
        assert_lacks(format!("{response} {}", stage.finish(call).await.unwrap()), "dana");
    }
    assert!(!stage.config.run(&["mode", "off", "--server", "docs", "--user", "erin"]).await.succeeded);
    stage.config.succeed(&["resume", "--user", "dana"]).await;
    eventually("the stop to end", async || ask_for(&mut stage, &[json!("dana")]).await.is_null()).await;
}

#[tokio::test]
async fn a_header_names_the_user_in_either_era_and_a_second_one_lifts_no_limit() {
    let mut stage =
        Stage::legacy(TO_CHILD, "sampling: auto", &format!("{ECHO}\nuser: {{header: X-User}}\n{ONE_EACH}"))
            .await;
    let reply = tokio::spawn(stage.agent.post(modern(call(1))).header("x-user", "dana").send());
    stage.server.expect("tools/call").await.reply(input_required(json!({"a": sampling_input("hi")}), "s"));
    stage.server.expect("tools/call").await.reply(done());
    assert_has(reply.await.unwrap().unwrap().text().await.unwrap(), "done");
    assert_eq!(stage.config.rows(1).await[0]["user"], "dana");

    let _reply =
        tokio::spawn(stage.agent.post(call(2)).header("x-user", "made-up").header("x-user", "dana").send());
    let call = stage.server.expect("tools/call").await;
    call.send(sample(1, "hi"));
    assert_refused(&stage.server.receive().await.json, "budget");
}

#[tokio::test]
async fn a_server_cannot_choose_the_user_by_copying_a_trace() {
    const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let mut stage = Stage::legacy(TO_CHILD, "sampling: auto", &format!("{ECHO}\nuser: {{meta: who}}")).await;
    stage.config.succeed(&["stop", "--user", "eve"]).await;
    let of_bob = json!({"name": "work", "_meta": {"who": "bob", "traceparent": TRACE}});
    let _calls =
        [stage.send(request(1, "tools/call", of_bob)).await, open(&mut stage, "work", json!("eve")).await];
    let copied = with(prompt("hi"), json!({"_meta": {"traceparent": TRACE}}));
    assert_refused(&stage.server.ask(request(1, "sampling/createMessage", copied)).await, "stopped");
}
