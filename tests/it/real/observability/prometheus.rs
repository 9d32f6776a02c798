//! The metrics, the alerts and the dashboard, as Prometheus and promtool judge them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{ANSWER, Fleet};
use crate::docs::all_blocks;
use crate::harness::messages::{assert_answered, assert_refused, prompt};
use crate::harness::prometheus::{ALERTS, Prometheus, promtool};
use crate::harness::sluice::{Config, Sluice};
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
async fn prometheus_takes_the_settings_in_the_docs() {
    let files = Config::new("");
    let settings: Vec<_> =
        all_blocks("yml").into_iter().filter(|block| block.contains("scrape_configs:")).collect();
    assert!(!settings.is_empty());
    for block in settings {
        let file =
            files.write("prometheus.yml", &block.replace("deploy/", in_repo("deploy/").to_str().unwrap()));
        promtool(&["check", "config", file.to_str().unwrap()], "").await;
    }
}
