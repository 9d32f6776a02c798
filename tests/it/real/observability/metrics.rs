//! What the metrics count.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::json;

use super::Fleet;
use crate::harness::eventually;
use crate::harness::messages::{assert_refused, call, done, prompt, request};
use crate::harness::provider::Provider;
use crate::harness::stage::{ECHO, HTTP, STDIO, Stage};

/// Each series with its labels, and without its value.
fn series(scrape: &str) -> BTreeSet<&str> {
    scrape
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.rsplit_once(' ').unwrap().0)
        .collect()
}

#[tokio::test]
async fn an_idle_proxy_notices_that_its_keeper_has_gone() {
    let fleet = Fleet::start(&[]).await;
    let reachable = async || fleet.stage.sluice.metric("sluice_keeper_reachable", &[]).await;
    eventually("the keeper to be reached", async || reachable().await == 1.0).await;
    fleet.role("keeper").process.signal(Signal::SIGKILL);
    eventually("the keeper to be missed", async || reachable().await == 0.0).await;
}

#[tokio::test]
async fn a_review_that_nobody_takes_up_shows_as_waiting_and_then_as_abandoned() {
    let mut fleet = Fleet::with("console", &[]).await;
    let open = fleet.stage.sample(prompt("hello")).await;
    let at_console = async |fleet: &Fleet| fleet.role("console").metric("sluice_jobs_running", &[]).await;
    eventually("the review to wait", async || at_console(&fleet).await == 1.0).await;
    let approval = [r#"stage="approval""#];
    // The sidecar hears of each step from the keeper, a moment later.
    let at_sidecar = async |fleet: &Fleet, name| fleet.stage.sluice.metric(name, &approval).await;
    eventually("it to show as waiting", async || at_sidecar(&fleet, "sluice_sampling_waiting").await == 1.0)
        .await;

    fleet.stage.finish(open).await;
    eventually("the review to end", async || at_console(&fleet).await == 0.0).await;
    eventually("it to count", async || at_sidecar(&fleet, "sluice_sampling_abandoned_total").await == 1.0)
        .await;
}

#[tokio::test]
async fn jobs_are_counted_by_how_they_end() {
    let mut provider = Provider::manual().await;
    let mut stage = Stage::legacy(HTTP, "sampling: auto", &format!("models: {{{}}}", provider.model())).await;
    let open = stage.sample(prompt("hello")).await;
    let at_provider = provider.next().await;
    assert_eq!(stage.sluice.metric("sluice_jobs_running", &[r#"worker="small""#]).await, 1.0);
    at_provider.respond(401, json!({}));
    assert_refused(&stage.server.receive().await.json, "model_error");
    stage.finish(open).await;

    let open = stage.sample(prompt("hello")).await;
    let at_provider = provider.next().await;
    stage.finish(open).await;
    at_provider.aborted().await;
    stage.sluice.requests(2).await;
    for (name, label, value) in [
        ("sluice_jobs_total", r#"outcome="credentials""#, 1.0),
        ("sluice_jobs_total", r#"outcome="abandoned""#, 1.0),
        ("sluice_jobs_total", "", 2.0),
        ("sluice_jobs_running", "", 0.0),
        ("sluice_job_duration_seconds_count", "", 2.0),
        ("sluice_sampling_abandoned_total", r#"stage="model""#, 1.0),
        ("sluice_sampling_abandoned_total", "", 1.0),
    ] {
        assert_eq!(stage.sluice.metric(name, &[label]).await, value, "{name} {label}");
    }
}

#[tokio::test]
async fn ten_thousand_tool_and_method_names_add_no_series() {
    const NAMES: u32 = 10_000;
    let mut stage = Stage::legacy(STDIO, "sampling: auto", ECHO).await;
    let mut scrapes = Vec::new();
    for numbers in [0..1, 1..NAMES + 1] {
        for batch in numbers.collect::<Vec<_>>().chunks(50) {
            let mut tool = call(0);
            for number in batch {
                (tool["id"], tool["params"]["name"]) =
                    (json!(format!("t{number}")), json!(format!("tool-{number}")));
                stage.agent.send(&tool).await;
                stage.agent.send(request(format!("m{number}"), &format!("method/{number}"), json!({}))).await;
            }
            let mut open = Vec::new();
            for _ in 0..batch.len() * 2 {
                open.push(stage.server.receive().await);
            }
            // So that the names reach the gate and the keeper too.
            stage.server.push(request(batch[0], "sampling/createMessage", prompt("hello"))).await;
            assert!(stage.server.receive().await.json["result"].is_object());
            for received in open {
                received.reply(done());
                stage.agent.receive_text().await;
            }
        }
        scrapes.push(stage.sluice.metrics().await);
    }
    assert_eq!(series(&scrapes[0]), series(&scrapes[1]));
    for method in [r#"method="tools/call""#, r#"method="other""#] {
        assert_eq!(stage.sluice.metric("sluice_mcp_requests_total", &[method]).await, f64::from(NAMES + 1));
    }
}
