//! `sluice replay`, against what a second real run of the same traffic gives.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::doors::{TOKEN, chat};
use crate::harness::assert_has;
use crate::harness::messages::*;
use crate::harness::provider::{Call, Provider};
use crate::harness::server::Server;
use crate::harness::sluice::Config;
use crate::harness::stage::{ECHO, HTTP, Stage, Transport};

const OLD: &str = "
defaults: {sampling: auto, maxPerCall: 4, maxTokens: 500, models: [large, small]}
policyFile: open.cedar
budgets: [{name: monthly, window: month, requests: 15}]";

/// It writes 60 tokens unless it is capped. The large model fails a prompt that says so.
fn answer(call: Call) {
    if call.sent.has("break") && call.sent.body["model"] == "large-1" {
        return call.respond(400, json!({"error": {"message": "no"}}));
    }
    let cap = call.sent.body["max_tokens"].as_u64().or(call.sent.body["max_completion_tokens"].as_u64());
    let usage = json!({"prompt_tokens": 40, "completion_tokens": cap.unwrap().min(60), "prompt_tokens_details": {"cached_tokens": 0}});
    call.respond(
        200,
        json!({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}], "usage": usage}),
    );
}

fn file(server: &Server, provider: &Provider, rules: &str) -> String {
    let model = |name, price| {
        format!(
            "{name}: {{provider: openai, model: {name}-1, baseUrl: '{}', accepts: [tools], price: {{input: {price}, output: {price}}}}}",
            provider.url
        )
    };
    Stage::file(
        server,
        "",
        &format!(
            "user: {{meta: who}}\nmodels: {{{}, {}, {}}}{rules}",
            model("large", 100),
            model("small", 10),
            model("tiny", 1)
        ),
    )
}

/// Sends the same traffic under these rules, to a new store.
async fn run(provider: &Provider, rules: &str) -> (Stage, Vec<Value>) {
    let server = Server::start(Transport::Http).await;
    let config = Config::new(&file(&server, provider, rules));
    config.write("open.cedar", "permit (principal, action, resource);");
    config.write(
        "strict.cedar",
        r#"permit (principal, action, resource);
        @id("erin") forbid (principal, action, resource == Model::"large") when { context.user == "erin" };
        @id("long") forbid (principal, action, resource) when { context.promptBytes > 1000 };"#,
    );
    let mut stage = Stage::with(Transport::Http, server, config).await;
    stage.handshake(json!({})).await;
    let (hi, tools) = (prompt("hi"), json!({"tools": [{"name": "t", "inputSchema": {"type": "object"}}]}));
    let hinted =
        with(prompt("hi"), json!({"modelPreferences": {"hints": [{"name": "TINY-"}, {"name": "small"}]}}));
    let calls = [
        ("dana", vec![hi.clone(); 6]),
        ("erin", vec![hinted.clone(), prompt(&"x".repeat(2000)), with(prompt("hi"), tools), json!({})]),
        ("dana", vec![prompt("break"), hinted, hi.clone()]),
        ("erin", vec![hi.clone(); 4]),
        ("femi", vec![hi; 4]),
    ];
    for (id, (user, requests)) in calls.into_iter().enumerate() {
        let call =
            stage.send(request(id, "tools/call", json!({"name": "work", "_meta": {"who": user}}))).await;
        for params in requests {
            call.send(request(rand::random::<u32>(), "sampling/createMessage", params));
            stage.server.receive().await;
        }
        stage.finish(call).await;
    }
    let rows = stage.config.rows(21).await;
    (stage, rows)
}

fn end(row: &Value) -> String {
    row["reason"].as_str().map_or_else(
        || format!("answered by {}", row["model"].as_str().unwrap()),
        |reason| format!("refused: {reason}"),
    )
}

fn stored(config: &Config) -> Vec<Vec<u8>> {
    let store = rusqlite::Connection::open(config.folder().join(".local/state/sluice/sluice.db")).unwrap();
    let mut entries = store.prepare("SELECT * FROM log").unwrap();
    entries
        .query_map([], |row| Ok(row.get_ref(1)?.as_bytes()?.to_vec()))
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

#[tokio::test]
async fn it_finds_no_change_under_the_same_file_and_under_another_what_a_second_run_gives() {
    let provider = Provider::with(answer).await;
    let (mut stage, before) = run(&provider, OLD).await;
    stage.sluice.process.kill().await;
    let (config, entries) = (&stage.config, stored(&stage.config));
    let cost = |rows: &[Value]| rows.iter().filter_map(|row| row["costUsd"].as_f64()).sum::<f64>();
    let edits = [
        ("", ""),
        ("sampling: auto", "sampling: off"),
        ("maxPerCall: 4", "maxPerCall: 2"),
        ("maxPerCall: 4", "maxPerCall: 9, allow: [tools]"),
        ("maxTokens: 500", "maxTokens: 20"),
        ("open.cedar", "strict.cedar"),
        ("models: [large, small]", "models: [large, small, tiny]"),
        ("requests: 15", "requests: 99"),
        ("requests: 15", "per: user, tokens: 700"),
        ("requests: 15", "match: {model: large}, usd: 0.07, fallback: small"),
    ];
    for (from, to) in edits {
        let rules = OLD.replace(from, to);
        let new = config.write("new.yaml", &file(&stage.server, &provider, &rules));
        let sent = provider.sent().len();
        let report = config.json(&["replay", "-c", new.to_str().unwrap(), "--since", "1h"]).await.remove(0);
        assert_eq!(provider.sent().len(), sent);

        let (after, mut expected, mut predicted) =
            (run(&provider, &rules).await.1, BTreeMap::new(), BTreeMap::new());
        for (was, is) in before.iter().zip(&after).filter(|(was, is)| end(was) != end(is)) {
            let cause = is["setting"].as_str().map(String::from);
            *expected.entry((end(was), end(is), cause)).or_insert(0) += 1;
        }
        for change in report["changes"].as_array().unwrap() {
            let [was, is, cause] =
                ["was", "wouldBe", "cause"].map(|key| change[key].as_str().unwrap().to_owned());
            let cause = is.starts_with("refused").then_some(cause);
            *predicted.entry((was, is, cause)).or_insert(0) += change["requests"].as_u64().unwrap();
        }
        assert_eq!(predicted, expected, "{to}");
        assert!(
            (report["costUsd"].as_f64().unwrap() - cost(&after)).abs() < 1e-9,
            "{to}: {report} {}",
            cost(&after)
        );
        assert_eq!(report["changed"] == 0 && report["costChangeUsd"] == 0.0, to.is_empty(), "{to}");
    }
    assert!(stored(config) == entries, "a replay wrote to the store");

    let said = config.succeed(&["replay", "-c", "new.yaml"]).await;
    assert_has(&said, "default/default  docs");
    assert_has(&said, "A model that was not called is taken to answer");
    // What was spent before the period is still in the budget.
    let since = before[17]["time"].as_str().unwrap();
    let late = config.json(&["replay", "--since", since]).await.remove(0);
    assert_eq!(json!([late["requests"], late["changed"], before[20]["reason"]]), json!([4, 0, "budget"]));
    config.write("new.yaml", "budgets: [{name: a}]");
    assert!(!config.run(&["replay", "-c", "new.yaml"]).await.succeeded);
}

#[tokio::test]
async fn requests_that_raced_for_a_budget_and_shared_their_quotas_replay_unchanged() {
    let provider = Provider::with(answer).await;
    let rest =
        format!("models: {{{}}}\nbudgets: [{{name: cap, window: month, tokens: 3000}}]", provider.model());
    let mut stage =
        Stage::legacy(crate::harness::stage::TO_CHILD, "sampling: auto, maxPerCall: 15", &rest).await;
    let _calls = [stage.send(call(1)).await, stage.send(call(2)).await, stage.send(call(3)).await];
    for id in 0..60 {
        stage.server.push(sample(id, &"x".repeat(id * 37 % 700 + 1))).await;
    }
    let reasons = json!(stage.config.rows(60).await.iter().map(|row| &row["reason"]).collect::<Vec<_>>());
    ["null", "budget", "quota"].into_iter().for_each(|reason| assert_has(&reasons, reason));
    let said = stage.config.succeed(&["replay"]).await;
    assert_has(&said, "none would end differently");
    assert_has(&said, "spread evenly over their quotas");
}

/// What a replay says of the stage's file with this edit.
async fn changes(stage: &Stage, from: &str, to: &str) -> Value {
    assert_has(stage.config.read(), from);
    stage.config.write("new.yaml", &stage.config.read().replace(from, to));
    let report = stage.config.json(&["replay", "-c", "new.yaml"]).await.remove(0);
    let all = report["changes"].as_array().unwrap().iter();
    all.map(|change| json!([change["was"], change["wouldBe"], change["requests"]])).collect()
}

#[tokio::test]
async fn a_round_that_is_over_the_quota_spends_nothing_and_is_replayed_as_a_whole() {
    let mut stage = Stage::start(HTTP, "sampling: auto, maxPerCall: 3", ECHO).await;
    let round =
        |count| input_required((0..count).map(|key| (format!("{key}"), sampling_input("hi"))).collect(), "s");
    assert_tool_refused(&stage.exchange(modern(call(1)), round(6)).await["result"], "quota");
    assert!(stage.config.rows(4).await.iter().all(|row| row["model"].is_null()));
    assert_eq!(changes(&stage, "", "").await, json!([]));
    let all_six = [("refused: quota", 1), ("refused: cancelled", 3), ("never made", 2)];
    let raised = changes(&stage, "maxPerCall: 3", "maxPerCall: 6").await;
    assert_eq!(raised, json!(all_six.map(|(was, count)| json!([was, "answered by echo", count]))));
    let lowered = json!([["refused: quota", "never made", 1], ["refused: cancelled", "refused: quota", 1]]);
    assert_eq!(changes(&stage, "maxPerCall: 3", "maxPerCall: 2").await, lowered);
}

#[tokio::test]
async fn a_second_attempt_is_replayed_after_the_request_that_overtook_it() {
    let mut provider = Provider::manual().await;
    let rest = format!(
        "models: {{{}, echo: {{provider: echo}}}}\nbudgets: [{{name: two, window: month, requests: 2}}]",
        provider.model()
    );
    let mut stage = Stage::legacy(HTTP, "sampling: auto, models: [small, echo]", &rest).await;
    let (_call, slow) = (stage.sample(prompt("hi")).await, provider.next().await);
    stage.sampled(with(prompt("hi"), json!({"modelPreferences": {"hints": [{"name": "echo"}]}}))).await;
    slow.respond(401, json!({}));
    assert_refused(&stage.server.receive().await.json, "budget");
    assert_eq!(changes(&stage, "", "").await, json!([]));
    assert_eq!(
        changes(&stage, "requests: 2", "requests: 3").await,
        json!([["refused: budget", "answered by echo", 1]])
    );
}

#[tokio::test]
async fn the_direct_door_is_replayed_with_its_background_and_its_requests_that_name_no_cap() {
    let door = format!(", direct: {{token: {TOKEN}, background: true}}");
    let rest = format!("{ECHO}\nbudgets: [{{name: cap, window: month, tokens: 2000}}]");
    let stage =
        Stage::start(HTTP, &format!("sampling: auto, allow: [tools], maxTokens: 100{door}"), &rest).await;
    let uncapped = json!({"model": "any", "messages": chat("hi")["messages"]});
    assert_eq!(stage.complete(uncapped).await.unwrap().0, 200);
    let hosted = with(chat("hi"), json!({"tools": [{"type": "web_search"}]}));
    assert_eq!(stage.complete(hosted).await.unwrap().1["error"]["code"], "tools");
    assert_eq!(changes(&stage, "", "").await, json!([]));
    let raised = changes(&stage, "maxTokens: 100", "maxTokens: 4000").await;
    assert_eq!(raised, json!([["answered by echo", "refused: budget", 1]]));
    assert_eq!(
        changes(&stage, ", background: true", "").await[0],
        json!(["answered by echo", "refused: no_call", 1])
    );
    assert_eq!(changes(&stage, &door, "").await[0], json!(["answered by echo", "never made", 1]));
}

#[tokio::test]
async fn a_new_refusal_ends_a_modern_call_and_a_stop_or_a_denial_stays() {
    let rest = "models: {echo: {provider: echo}}\nscreen: {rules: {birds: {pattern: osprey, action: deny}}}";
    let mut stage = Stage::start(HTTP, "sampling: approve, approvers: [screen]", rest).await;
    let mut round = stage.send(modern(call(1))).await;
    for text in ["a", "b", "c"] {
        round.reply(input_required(json!({"key": sampling_input(text)}), "s"));
        round = stage.server.expect("tools/call").await;
    }
    stage.finish(round).await;
    let denied = input_required(json!({"key": sampling_input("osprey")}), "s");
    assert_tool_refused(&stage.exchange(modern(call(2)), denied.clone()).await["result"], "denied");
    stage.config.succeed(&["stop", "--all"]).await;
    assert_tool_refused(&stage.exchange(modern(call(3)), denied).await["result"], "stopped");
    stage.config.rows(5).await;

    let changes = async |from, to| changes(&stage, from, to).await;
    assert_eq!(changes("", "").await, json!([]));
    let lowered = changes("approve,", "approve, maxPerCall: 1,").await;
    assert_eq!(
        lowered,
        json!([["answered by echo", "never made", 1], ["answered by echo", "refused: quota", 1]])
    );
    assert_eq!(
        changes("approve, approvers: [screen]", "auto").await,
        json!([["refused: denied", "answered by echo", 1]])
    );
}
