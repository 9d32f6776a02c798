//! A call that succeeds says so if some of its requests were refused.

use serde_json::json;

use crate::doors::{TOKEN, chat};
use crate::harness::messages::*;
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks, http};

#[tokio::test]
async fn a_notice_counts_each_cause_and_holds_no_word_of_the_servers() {
    for pair in PAIRS {
        let mut stage = Stage::legacy(pair, "sampling: auto, maxPerCall: 2", ECHO).await;
        let tools = json!({"tools": [{"name": "osprey", "inputSchema": {"type": "object"}}]});
        let call = stage.send(request(1, "tools/call", json!({"name": "osprey"}))).await;
        for (id, more) in [json!({}), tools, json!({}), json!({})].into_iter().enumerate() {
            call.send(request(id, "sampling/createMessage", with(prompt("osprey"), more)));
            stage.server.receive().await;
        }
        let notice = stage.finish(call).await.unwrap();
        assert_has(
            &notice,
            "Sluice refused 3 of the requests for a model that the server made in this call.",
        );
        assert_has(
            &notice,
            "\n- 1 refused as tools: this server may not use tools, which its `allow` lacks. Setting: allow.",
        );
        assert_has(
            &notice,
            "\n- 2 refused as quota: the call has used its quota of 2 requests (maxPerCall).",
        );
        assert_lacks(&notice, "osprey");

        let call = stage.sample(prompt("hi")).await;
        stage.server.receive().await;
        assert_eq!(stage.finish(call).await, None);
        let rows = stage.config.rows(5).await;
        let places: Vec<_> = rows
            .iter()
            .map(|row| (row["call"] == rows[0]["call"], row["numberInCall"].as_u64().unwrap()))
            .collect();
        assert_eq!(places, [(true, 1), (true, 2), (true, 3), (true, 4), (false, 1)]);
    }
}

#[tokio::test]
async fn there_is_none_when_it_or_sampling_is_off_or_when_the_tool_fails() {
    let failed = with(done(), json!({"isError": true}));
    for (rules, result) in [
        ("sampling: off", done()),
        ("sampling: auto, notices: off", done()),
        ("sampling: auto, notices: true", failed),
    ] {
        let mut stage = Stage::legacy(HTTP, &format!("{rules}, maxPerCall: 0"), ECHO).await;
        let call = stage.sample(prompt("hi")).await;
        assert!(stage.server.receive().await.json["error"].is_object());
        call.reply(result.clone());
        assert_eq!(stage.agent.receive().await["result"], result);
    }
}

#[tokio::test]
async fn a_refusal_that_may_be_of_several_calls_is_told_to_each_but_to_no_later_one() {
    let mut stage = Stage::legacy(TO_CHILD, "sampling: auto, maxPerCall: 0", ECHO).await;
    let open = [stage.send(call(1)).await, stage.send(call(2)).await];
    assert_refused(&stage.server.ask(sample(1, "hi")).await, "quota");
    let later = stage.send(call(3)).await;
    assert_eq!(stage.finish(later).await, None);
    for call in open {
        assert_has(stage.finish(call).await.unwrap(), "in this call, or another that ran beside it");
    }
}

#[tokio::test]
async fn a_legacy_tasks_result_has_it_even_after_the_task_was_seen_to_end() {
    let mut stage = Stage::legacy(TO_CHILD, "sampling: auto, maxPerCall: 0", ECHO).await;
    let created = json!({"task": {"taskId": "t1", "status": "working"}});
    stage.exchange(request(1, "tools/call", json!({"name": "work", "task": {}})), created).await;
    assert_refused(&stage.server.ask(sample(1, "hi")).await, "quota");
    let ended = json!({"taskId": "t1", "status": "completed"});
    assert_eq!(
        stage.exchange(request(2, "tasks/get", json!({"taskId": "t1"})), ended.clone()).await["result"],
        ended
    );
    let fetched = stage.send(request(3, "tasks/result", json!({"taskId": "t1"}))).await;
    assert_has(stage.finish(fetched).await.unwrap(), "1 refused as quota");
}

#[tokio::test]
async fn a_refusal_at_the_direct_door_names_its_row_and_reaches_a_modern_result_or_task() {
    let rules = format!("sampling: auto, maxPerCall: 0, direct: {{token: {TOKEN}}}");
    let mut stage = Stage::start(HTTP, &rules, ECHO).await;
    let url = stage.sluice.url("docs").replace("/mcp/docs", "/v1/chat/completions");
    let refused = async || http().post(&url).bearer_auth(TOKEN).json(&chat("hi")).send().await.unwrap();
    let open = stage.send(modern(call(1))).await;
    let response = refused().await;
    assert_eq!(stage.config.rows(1).await[0]["id"], response.headers()["x-request-id"].to_str().unwrap());
    assert_has(stage.finish(open).await.unwrap(), "1 refused as quota");

    stage.exchange(modern(call(2)), json!({"resultType": "task", "taskId": "t1", "status": "working"})).await;
    refused().await;
    let ended = json!({"resultType": "complete", "taskId": "t1", "status": "completed", "result": done()});
    let report = stage.exchange(modern(request(3, "tasks/get", json!({"taskId": "t1"}))), ended).await;
    assert_has(&report["result"]["result"]["content"][1]["text"], "1 refused as quota");
}
