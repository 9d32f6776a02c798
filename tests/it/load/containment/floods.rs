//! What a server can make the sidecar write, and how long it can keep the relay's thread.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::Neighbours;
use crate::harness::agent::Agent;
use crate::harness::hostile::{Abuse, Hostile};
use crate::harness::messages::*;
use crate::harness::sluice::Config;
use crate::harness::stage::*;
use crate::harness::{assert_has, eventually, http, within};
use crate::project::files;

/// Answers the handshake, and reads `initialized` and one call.
const GREET: &str =
    r#"read -r; echo '{"id":0,"result":{"protocolVersion":"2025-11-25"}}'; read -r; read -r;"#;
const FIVE_MB: usize = 5_000_000;

fn count(record: &Value) -> u64 {
    record["count"].as_u64().unwrap_or(1)
}

#[tokio::test]
async fn a_child_that_prints_without_pause_holds_up_nobody_and_is_merged_in_the_log() {
    for noise in ["yes", "yes >&2", "yes {", r#"yes '{"id":1,"result":{}}'"#, r#"tr '\0' '\n' </dev/zero"#] {
        let mut site = Neighbours::with_child(&format!("{GREET} echo begun >&2; {noise}")).await;
        site.hostile_agent().await.send(call(2)).await;
        site.sidecar.process.line_with("begun").await;
        site.assert_unharmed().await;
        let log = site.sidecar.process.output();
        assert!(log.lines().count() < 2000, "{noise}: {} lines", log.lines().count());
    }
}

#[tokio::test]
async fn merged_lines_of_a_child_add_up_and_show_the_last() {
    let mut site = Neighbours::with_child(&format!("{GREET} seq 5000 >&2")).await;
    let mut agent = site.hostile_agent().await;
    agent.send(call(2)).await;
    assert_has(&agent.receive().await["error"]["message"], "ended");
    site.sidecar.process.signal(Signal::SIGTERM);
    site.sidecar.process.exit().await;
    let lines = site.sidecar.process.lines_with("the server wrote", 1).await;
    let lines: Vec<Value> = lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        (lines.iter().map(count).sum::<u64>(), &lines.last().unwrap()["line"]),
        (5000, &json!("5000"))
    );
    assert!(lines.len() < 1200);
}

#[tokio::test]
async fn five_seconds_of_refusals_add_little_to_the_store_and_the_log_and_are_all_counted() {
    let flood = r#"cat <&0 >/dev/null & SECONDS=0; while ((SECONDS <= 5)); do
        printf '{"id":%d,"method":"sampling/createMessage"}\n' $((++sent)); done
        printf '{"id":"%d","method":"ping"}\n' $sent; wait"#;
    let mut site = Neighbours::with_child(&format!("{GREET} {flood}")).await;
    let mut agent = site.hostile_agent().await;
    agent.send(call(2)).await;
    site.assert_unharmed().await;
    let sent: u64 = agent.receive().await["id"].as_str().unwrap().parse().unwrap();
    let counted = async || site.sidecar.metric("sluice_sampling_requests_total", &["reason=\"off\""]).await;
    eventually("the metric to count them all", async || counted().await == sent as f64).await;

    // The room that is kept for controls is there with or without a flood.
    let state = files(&site.config.folder().join("state"))
        .into_iter()
        .filter(|file| !file.ends_with("sluice.reserve"));
    let stored: u64 = state.map(|file| file.metadata().unwrap().len()).sum();
    agent.leave().await;
    site.sidecar.process.signal(Signal::SIGTERM);
    site.sidecar.process.exit().await;
    let (log, rows) =
        (site.sidecar.process.output(), site.config.json(&["audit", "--server", "hostile"]).await);
    println!("{sent} refusals: {} rows, {stored} bytes stored, {} bytes of log", rows.len(), log.len());
    assert!(sent > 2000 && rows.len() < 1020 && stored < FIVE_MB as u64 && log.len() < FIVE_MB);

    let lines = log.lines().filter(|line| line.contains(r#""reason":"off""#));
    let logged: u64 = lines.map(|line| count(&serde_json::from_str(line).unwrap())).sum();
    let usage = site.config.json(&["usage", "--server", "hostile", "--since", "1d"]).await;
    let in_usage: u64 = usage.iter().map(|line| line["refused"].as_u64().unwrap()).sum();
    assert_eq!([rows.iter().map(count).sum(), logged, in_usage], [sent; 3]);
    assert_has(site.config.succeed(&["audit", "-n", "1", "--server", "hostile"]).await, " requests)");
}

#[tokio::test]
async fn in_a_flood_a_request_that_reached_a_model_or_a_person_keeps_its_own_row() {
    let mut stage = Stage::legacy(HTTP, "sampling: approve", ECHO).await;
    for id in 0..1100 {
        stage.server.push(sample(id, "hi")).await;
    }
    for _ in 0..1100 {
        assert_refused(&stage.server.receive().await.json, "no_call");
    }
    for allows in [false, false, true] {
        let call = stage.sample(prompt("hi")).await;
        let form = stage.agent.receive().await;
        stage.agent.send(result(form["id"].clone(), accepted(allows))).await;
        stage.server.receive().await;
        stage.finish(call).await;
    }
    let last = stage.config.json(&["audit", "--tool", "work"]).await;
    let verdicts: Vec<_> =
        last.iter().map(|row| (row["decisions"][0]["verdict"].as_str().unwrap(), count(row))).collect();
    assert_eq!(verdicts, [("deny", 1), ("deny", 1), ("allow", 1)]);
}

#[tokio::test]
async fn a_log_that_nobody_reads_holds_up_nothing_and_its_dropped_lines_are_counted() {
    let hostile = Hostile::start().await;
    // Each of them has a burst of its own, and together they are more than may wait.
    let noise = format!("{GREET} yes $(printf '\\1%.0s' {{1..500}}) | head -n 1000 >&2; cat");
    let children: String =
        (0..3).map(|name| format!("  {name}: {{command: bash, args: [-c, {noise:?}]}}\n")).collect();
    let config = Config::new(&format!("servers:\n{children}  remote: {{url: '{}'}}", hostile.url));
    let mut process = config.command(&["proxy"]).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut log = BufReader::new(process.stderr.take().unwrap()).lines();
    let ready = loop {
        let line: Value =
            serde_json::from_str(&within("a line", log.next_line()).await.unwrap().unwrap()).unwrap();
        if line["message"] == "ready" {
            break line;
        }
    };
    let session = async |server: &str| {
        let mut agent = Agent::http(format!("http://{}/mcp/{server}", ready["listen"].as_str().unwrap()));
        agent.send(initialize(json!({}))).await;
        agent.receive().await;
        agent.send(notification("notifications/initialized", json!({}))).await;
        agent
    };
    for child in ["0", "1", "2"] {
        session(child).await.send(notification("notifications/go", json!({}))).await;
    }
    let admin = async |path: &str| {
        http()
            .get(format!("{}{path}", ready["admin"].as_str().unwrap()))
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    };
    eventually("lines to be dropped", async || {
        !admin("/metrics").await.contains("log_lines_dropped_total 0\n")
    })
    .await;
    assert_has(admin("/metrics").await, "sluice_log_lines_dropped_total");

    let mut agent = session("remote").await;
    agent.send(Abuse::None.call()).await;
    assert_eq!((&agent.receive().await["result"], &*admin("/healthz").await), (&done(), "ok\n"));
    kill(Pid::from_raw(process.id().unwrap().cast_signed()), Signal::SIGTERM).unwrap();
    assert!(within("it to end", process.wait()).await.unwrap().success());
}
