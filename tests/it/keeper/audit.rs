use serde_json::{Value, json};

use super::{STORES, Site, Store};
use crate::harness::messages::*;
use crate::harness::process::Process;
use crate::harness::stage::{ECHO, Stage};
use crate::harness::{assert_has, assert_lacks};

const PRICED: &str = "models: {echo: {provider: echo, price: {input: 1, output: 2}}}
agents: {support/triage: {servers: [docs], labels: {costCenter: 4410}}}";

async fn sample_in(stage: &mut Stage, tool: &str) {
    let call = stage.send(request(1, "tools/call", json!({"name": tool}))).await;
    stage.server.ask(sample(rand::random::<u32>(), "four")).await;
    stage.finish(call).await;
}

#[tokio::test]
async fn every_request_has_its_row_and_the_totals_agree() {
    for store in STORES {
        let Site { mut stage, worker: _worker, nats: _nats } =
            Site::start(store, "sampling: approve, maxTokens: 50", PRICED).await;
        let call = stage.sample(prompt("four")).await;
        let form = stage.agent.receive().await;
        stage.agent.send(result(form["id"].clone(), accepted(true))).await;
        stage.server.receive().await;
        // No waiting here: the row is stored before the answer is released.
        let row = stage.config.json(&["audit"]).await.remove(0);
        let expected = json!({
            "event": "agent.sampling", "id": stage.sluice.requests(1).await[0]["id"], "time": row["time"],
            "namespace": "support", "agent": "triage", "server": "docs", "labels": {"costCenter": "4410"},
            "tool": "work", "door": "request", "mode": "approve", "outcome": "answered", "reason": null,
            "messages": 1, "maxTokensRequested": 100, "maxTokensApplied": 50, "model": "echo",
            "inputTokens": 1, "outputTokens": 1, "estimated": false, "costUsd": 0.000003,
            "decisions": [{"stage": "prompt", "approver": "user", "by": null, "verdict": "allow", "edited": false}],
            "durationMs": row["durationMs"], "traceId": null, "cursor": row["cursor"],
            "call": row["call"], "numberInCall": 1, "shape": {"bytes": 142, "worstTokens": 222},
            "admissionTime": row["admissionTime"],
        });
        assert_eq!(row, expected);
        stage.finish(call).await;
        assert_refused(&stage.server.ask(sample(1, "hi")).await, "no_call");
        assert_eq!(stage.config.records(2).await[1]["reason"], "no_call");

        let totals = json!({"answered": 1, "refused": 1, "inputTokens": 1, "outputTokens": 1, "costUsd": 0.000003, "estimated": 0, "unpriced": 0, "cachedTokens": 0, "estimatedUsd": 0.0});
        let by_label = stage.config.json(&["usage", "--since", "1d", "--by", "label:costCenter,Agent"]).await;
        assert_eq!(by_label, [with(json!({"label:costCenter": "4410", "agent": "support/triage"}), totals)]);
        let csv = stage.config.succeed(&["usage", "--since", "1d", "--by", "server,model", "--csv"]).await;
        assert_eq!(
            csv,
            "server,model,answered,refused,input,output,usd,estimated,unpriced,cached,estimated_usd\n\
             docs,,0,1,0,0,0.00,0,0,0,0.00\ndocs,echo,1,0,1,1,0.000003,0,0,0,0.00\n"
        );
        assert_eq!(stage.config.json(&["usage", "--month", "2020-01"]).await, [] as [Value; 0]);
        assert_eq!(
            stage.config.json(&["usage", "--since", "1d", "--server", "other"]).await,
            [] as [Value; 0]
        );
    }
}

#[tokio::test]
async fn audit_filters_pages_and_follows() {
    for store in STORES {
        let Site { mut stage, worker: _worker, nats: _nats } =
            Site::start(store, "sampling: auto", ECHO).await;
        for tool in ["first", "second", "third"] {
            sample_in(&mut stage, tool).await;
        }
        stage.sampled(json!({})).await;
        stage.config.records(4).await;
        let tools = async |stage: &Stage, args: &[&str]| {
            let rows = stage.config.json(&[&["audit"], args].concat()).await;
            rows.iter().map(|row| row["tool"].as_str().unwrap().to_owned()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(tools(&stage, &["--outcome", "answered", "--since", "1h"]).await, "first second third");
        assert_eq!(tools(&stage, &["--reason", "invalid", "--agent", "triage"]).await, "work");
        assert_eq!(tools(&stage, &["--tool", "second", "--model", "echo"]).await, "second");
        assert_eq!(tools(&stage, &["--until", "2020-01-01"]).await, "");

        let last_two = stage.config.run(&["audit", "-n", "2"]).await;
        assert!(last_two.stdout.starts_with("TIME "), "{}", last_two.stdout);
        assert_has(
            last_two.stdout.lines().last().unwrap(),
            "support/triage  docs    work   refused: invalid",
        );
        let cursor = last_two.stderr.split_whitespace().last().unwrap();
        assert_eq!(tools(&stage, &["--before", cursor]).await, "first second");

        let follower = Process::start(&mut stage.config.command(&["audit", "--follow", "-n", "1", "--json"]));
        follower.line_with("invalid").await;
        sample_in(&mut stage, "fourth").await;
        follower.line_with("fourth").await;
        assert_eq!(follower.output().matches("agent.sampling").count(), 2);
    }
}

#[tokio::test]
async fn a_formula_or_a_terminal_escape_stays_plain_text() {
    let labelled =
        format!("{ECHO}\nagents: {{support/triage: {{servers: [docs], labels: {{team: '@SUM(A1)'}}}}}}");
    let mut stage = Site::start(Store::Sqlite, "sampling: auto", &labelled).await.stage;
    let escapes = "\u{1b}[2J\u{9b}31m\u{202e}a\r\nb";
    for tool in ["=HYPERLINK(\"x\",1)", " +1", escapes] {
        sample_in(&mut stage, tool).await;
    }
    let csv = stage.config.succeed(&["audit", "--csv"]).await;
    assert_has(&csv, r#",docs,"'=HYPERLINK(""x"",1)",answered"#);
    assert_has(&csv, ",docs,' +1,answered");
    assert_has(
        stage.config.succeed(&["usage", "--since", "1d", "--by", "label:team", "--csv"]).await,
        "\n'@SUM(A1),3,",
    );
    let table = stage.config.succeed(&["audit"]).await;
    assert_has(&table, r"\u{1b}[2J\u{9b}31m\u{202e}a\r\nb");
    for output in
        [csv, table, stage.sluice.process.output(), stage.config.succeed(&["audit", "--json"]).await]
    {
        ["\u{1b}", "\u{9b}", "\u{202e}", "\r"].iter().for_each(|raw| assert_lacks(&output, raw));
    }
    assert_eq!(stage.config.json(&["audit"]).await[2]["tool"], escapes);
}
