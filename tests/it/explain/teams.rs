//! Patterns under `agents`, the rules that they tighten, and budgets that match several things.

use serde_json::json;

use crate::harness::messages::*;
use crate::harness::sluice::Config;
use crate::harness::stage::*;
use crate::harness::{assert_has, assert_lacks};

const TEAMS: &str = "
models: {large: {provider: echo}, small: {provider: echo}}
defaults: {models: [large, small]}
agents:
  sales/bot: {servers: {docs: {maxPerCall: 1}}, labels: {tier: gold}}
  sales/*: {servers: [docs], labels: {team: sales, tier: plain}, sampling: approve, maxTokens: 9, models: [small]}
  '*/*': {servers: [docs]}
";

#[tokio::test]
async fn one_team_needs_approval_where_another_does_not_and_an_agents_own_entry_lifts_nothing() {
    let start = async |agent: &'static str| {
        Stage::prepared("sampling: auto", TEAMS, |_, command| _ = command.args(["--agent", agent])).await
    };
    let mut support = start("support/triage").await;
    assert_answered(&support.sampled(prompt("hi")).await, &echoed("hi"));
    assert_eq!(support.config.json(&["audit", "--agent", "support/triage"]).await[0]["model"], "large");

    let mut sales = start("sales/bot").await;
    let call = sales.send(modern(call(1))).await;
    call.reply(input_required(json!({"a": sampling_input("hi")}), "s"));
    let asked = sales.agent.receive().await["result"].take();
    let (key, form) = asked["inputRequests"].as_object().unwrap().iter().next().unwrap();
    assert_has(&form["params"]["message"], "at most 9 tokens");
    let answers = json!({"name": "work", "arguments": {}, "inputResponses": {key: accepted(true)}, "requestState": asked["requestState"]});
    let retry = modern(request(2, "tools/call", answers));
    assert_tool_refused(
        &sales.exchange(retry, input_required(json!({"b": sampling_input("hi")}), "s")).await["result"],
        "quota",
    );
    let refused = sales.config.rows(2).await.remove(1);
    let story = sales.config.succeed(&["audit", "--id", refused["id"].as_str().unwrap()]).await;
    assert_has(story, "raise `maxPerCall` of `sales/bot` under `agents`");
    let row = sales.config.json(&["audit", "--agent", "sales/*", "--outcome", "answered"]).await.remove(0);
    assert_eq!(json!([row["model"], row["labels"]]), json!(["small", {"team": "sales", "tier": "gold"}]));
    assert_has(
        sales.config.run(&["usage", "--agent", "sales/bot", "--namespace", "x"]).await.stderr,
        "is not in namespace `x`",
    );
}

#[tokio::test]
async fn a_budget_counts_only_its_models_labels_and_agents() {
    let budgets = "namespace: sales\nagent: bot
models: {large: {provider: echo}, small: {provider: echo}}
agents: {sales/*: {servers: [docs], labels: {tier: gold}}}
budgets:
  - {name: others, match: {labels: {tier: [plain, free]}}, window: month, requests: 0}
  - {name: large, match: {model: large, agent: [support/triage, sales/b*], labels: {tier: gold}}, window: month, requests: 1, fallback: small}
  - {name: all, match: {namespace: [sales, support]}, window: month, requests: 2}";
    let mut stage = Stage::legacy(HTTP, "sampling: auto, models: [large, small]", budgets).await;
    for _ in 0..3 {
        stage.sampled(prompt("hi")).await;
    }
    let rows = stage.config.rows(3).await;
    let ends: Vec<_> = rows.iter().map(|row| json!([row["model"], row["setting"]])).collect();
    assert_eq!(json!(ends), json!([["large", null], ["small", null], [null, "budgets.all"]]));
    assert_eq!(rows[1]["attempts"][0]["outcome"], "skipped");
    assert_has(&rows[1]["attempts"][0]["cause"], "budget `large` has too few requests left");
}

#[tokio::test]
async fn check_shows_each_teams_rules_and_names_the_agents_that_no_budget_covers() {
    let budgets = "budgets:
  - {name: gold, match: {labels: {tier: gold}}, window: day, requests: 9}
  - {name: large, match: {model: large}, window: day, requests: 9}";
    let config =
        Config::new(&format!("servers: {{docs: {{command: docs, sampling: auto}}}}{TEAMS}{budgets}"));
    let said = config.succeed(&["check"]).await;
    assert_has(
        &said,
        "agent sales/bot with server docs: approved by user; answered by small; at most 1 requests",
    );
    assert_has(&said, "WARN  agent sales/*: no budget covers its use of docs\n");
    assert_has(&said, "WARN  agent */*: no budget covers its use of docs with small\n");
    assert_lacks(&said, "sales/bot: no budget");
    config.edit("{model: large}", "{server: [docs, dogs]}");
    assert_has(config.succeed(&["check"]).await, "WARN  budget large: nothing in this file is server dogs");
    config.edit("maxPerCall: 1", "maxPerCall: 50");
    assert_has(
        config.succeed(&["check"]).await,
        "agent sales/bot: its `maxPerCall` is above that of server `docs`",
    );
}

#[test]
fn slips_in_these_settings_are_named() {
    for (written, fault) in [
        ("agents: {'a/**': {servers: [docs]}}", "must be two names with a slash"),
        ("agents: {a/b: {servers: [docs], sampling: auto}}", "can only tighten"),
        ("agents: {a/b: {servers: {docs: {approvers: [screen]}}}}", "needs `sampling: approve` beside it"),
        (
            "agents: {a/b: {servers: [docs], models: [agent]}}",
            "its `models` leave server `docs` none of its own",
        ),
        ("budgets: [{name: a, window: day, usd: 1, match: {model: Echo}}]", "did you mean `echo`?"),
        ("budgets: [{name: a, window: day, usd: 1, match: {server: []}}]", "is an empty list"),
        ("budgets: [{name: a, window: day, usd: 1, warnAt: 80}]", "must be at most 1"),
        ("user: {header: Authorization}", "holds a secret"),
        ("user: {header: X-User, meta: user}", "needs either `header` or `meta`"),
        ("user: X-User", "expected keys and values, as in {header: ...}"),
        ("hooks: {screen: {url: 'http://127.0.0.1:9'}}", "is a built-in approver"),
        ("hooks: {dlp: {url: 'http://127.0.0.1:9'}}\ndefaults: {reviewers: [dpl]}", "no hook is named `dpl`"),
    ] {
        let file = format!("{ECHO}\nservers: {{docs: {{command: docs, sampling: auto}}}}\n{written}");
        assert_has(crate::config::parse(&file).unwrap_err(), fault);
    }
}
