use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::prometheus::{ALERTS, Prometheus, promtool};
use super::{ANSWER, Fleet};
use crate::harness::messages::{assert_answered, assert_refused, call, done, prompt, request};
use crate::harness::provider::Provider;
use crate::harness::sluice::Sluice;
use crate::harness::stage::{ECHO, HTTP, STDIO, Stage};
use crate::harness::{assert_has, eventually, in_repo};

const ALERT_CASES: &str = "deploy/monitoring/alerts.test.yaml";

fn read(path: &str) -> String {
    std::fs::read_to_string(in_repo(path)).unwrap()
}

fn yaml(path: &str) -> Value {
    serde_saphyr::from_str(&read(path)).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn rules() -> Vec<Value> {
    items(&yaml(ALERTS)["groups"]).flat_map(|group| items(&group["rules"])).cloned().collect()
}

/// Each series with its labels, and without its value.
fn series(scrape: &str) -> BTreeSet<&str> {
    scrape
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.rsplit_once(' ').unwrap().0)
        .collect()
}

/// Each `sluice_name{selector}` of a query.
fn selectors(query: &str) -> impl Iterator<Item = &str> {
    query.match_indices("sluice_").map(|(start, _)| {
        let rest = &query[start..];
        let name = rest.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(rest.len());
        &rest[..if rest[name..].starts_with('{') { rest.find('}').unwrap() + 1 } else { name }]
    })
}

impl Fleet {
    async fn answer_one_and_refuse_one(&mut self) {
        assert_answered(&self.stage.sampled(prompt("hello")).await, ANSWER);
        assert_refused(&self.stage.sampled(json!({})).await, "invalid");
    }

    async fn addresses(&self) -> Vec<String> {
        let address = async |sluice: &Sluice| sluice.admin("/healthz").await.url().authority().to_owned();
        futures::future::join_all(self.processes().map(address)).await
    }
}

#[tokio::test]
async fn every_role_passes_promtool_and_the_docs_list_exactly_its_metrics() {
    let mut fleet = Fleet::start(&[]).await;
    fleet.answer_one_and_refuse_one().await;
    let keeper = fleet.role("keeper");
    eventually("the budget's use", async || keeper.metric("sluice_budget_used_ratio", &[]).await > 0.0).await;

    let mut scraped = BTreeSet::new();
    for sluice in fleet.processes() {
        let scrape = sluice.metrics().await;
        promtool(&["check", "metrics"], &scrape).await;
        for (name, kind) in scrape.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')) {
            let first = scrape.lines().find(|line| line.starts_with(name)).unwrap();
            let labels = first.split(['{', ',']).skip(1).filter_map(|pair| Some(pair.split_once('=')?.0));
            let labels: BTreeSet<_> = labels.filter(|label| *label != "le").collect();
            scraped.extend(name.starts_with("sluice_").then(|| format!("{name} {kind} {labels:?}")));
        }
    }
    let page = read("docs/metrics.md");
    let documented = page.lines().filter(|line| line.starts_with("| `sluice_")).map(|row| {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let labels: BTreeSet<_> = cells[3].split('`').skip(1).step_by(2).collect();
        format!("{} {} {labels:?}", cells[1].trim_matches('`'), cells[2])
    });
    assert_eq!(scraped, documented.collect());
}

#[tokio::test]
async fn each_alert_fires_and_stays_quiet_and_is_documented() {
    promtool(&["check", "rules", "--lint-fatal", ALERTS], "").await;
    promtool(&["test", "rules", ALERT_CASES], "").await;
    let (cases, page) = (yaml(ALERT_CASES), read("docs/metrics.md"));
    for rule in rules() {
        let checks = items(&cases["tests"]).flat_map(|case| items(&case["alert_rule_test"]));
        let checks = checks.filter(|check| check["alertname"] == rule["alert"]);
        let fires: BTreeSet<_> = checks.map(|check| check["exp_alerts"] != json!([])).collect();
        assert_eq!(fires, [false, true].into(), "{}", rule["alert"]);
        assert!(rule["annotations"]["runbook"].is_string(), "{}", rule["alert"]);
        assert_has(&page, &format!("| `{}` |", rule["alert"].as_str().unwrap()));
    }
}

#[tokio::test]
async fn prometheus_has_what_alerts_read_before_any_request_and_all_the_dashboard_after_some() {
    let mut fleet = Fleet::start(&[]).await;
    let prometheus = Prometheus::start(&fleet.addresses().await).await;
    for rule in rules() {
        for selector in selectors(rule["expr"].as_str().unwrap()) {
            eventually(selector, async || !prometheus.query(selector).await.is_empty()).await;
        }
    }

    // A rate needs a scrape between two requests.
    fleet.answer_one_and_refuse_one().await;
    let scraped = "sluice_tokens_total and on () sluice_keeper_orders_total{order='close'} \
                   and on () sluice_sampling_requests_total{reason='invalid'} > 0";
    eventually("a scrape", async || !prometheus.query(scraped).await.is_empty()).await;
    fleet.answer_one_and_refuse_one().await;

    let dashboard: Value = serde_json::from_str(&read("deploy/monitoring/dashboard.json")).unwrap();
    for panel in items(&dashboard["panels"]).filter(|panel| panel["type"] != "row") {
        assert!(panel["targets"][0].is_object(), "{panel}");
        for target in items(&panel["targets"]) {
            let query = target["expr"].as_str().unwrap().replace("$server", ".+");
            let query = query.replace("$__rate_interval", "5m").replace("$__range", "1h");
            eventually(&query, async || !prometheus.query(&query).await.is_empty()).await;
            let labels = prometheus.query(&query).await.remove(0)["metric"].take();
            for named in target["legendFormat"].as_str().unwrap_or_default().split("{{").skip(1) {
                assert!(labels[named.split_once("}}").unwrap().0].is_string(), "{target} gave {labels}");
            }
        }
    }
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
    assert_eq!(fleet.stage.sluice.metric("sluice_sampling_waiting", &approval).await, 1.0);

    fleet.stage.finish(open).await;
    eventually("the review to end", async || at_console(&fleet).await == 0.0).await;
    assert_eq!(fleet.stage.sluice.metric("sluice_sampling_abandoned_total", &approval).await, 1.0);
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
