//! What the chart renders, without a cluster.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sluice::keeper::callout::sidecar_rights;

use super::cluster::helm;
use super::release::values;
use super::{documents, text};
use crate::harness::sluice::{Config, run};
use crate::harness::{assert_has, assert_lacks, in_repo};

async fn render(more: Value) -> Result<Vec<Value>, String> {
    let files = Config::new(&values(more).to_string());
    let mut command = helm(files.folder());
    command.args(["template", "sluice", "--kube-version", "1.29.0"]).arg(in_repo("charts/sluice"));
    let ran = run(command.arg("-f").arg(files.folder().join("sluice.yaml"))).await;
    if ran.succeeded { Ok(documents(&ran.stdout)) } else { Err(ran.stderr) }
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Option<&'a Value> {
    objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
}

/// The rights of each user in a NATS config, without white space.
fn rights(config: &str) -> BTreeMap<String, String> {
    let config: String = config.split_whitespace().collect();
    let user = |entry: &str| {
        (entry.split(',').next().unwrap().into(), entry.split(['{', '}']).nth(1).unwrap().into())
    };
    config.split("{user:").skip(1).map(user).collect()
}

#[tokio::test]
async fn the_plain_nats_config_grants_what_the_chart_and_the_callout_grant() {
    let objects = render(json!({})).await.unwrap();
    let mut granted =
        rights(text(&find(&objects, "ConfigMap", "sluice-nats").unwrap()["data"]["accounts.conf"]));
    granted.remove("callout").unwrap();
    let sidecar = sidecar_rights(&"support".parse().unwrap(), &"triage".parse().unwrap());
    granted.insert(
        "sidecar".into(),
        format!("publish:{}subscribe:{}", json!(sidecar.publish.allow), json!(sidecar.subscribe.allow)),
    );
    assert_eq!(rights(&std::fs::read_to_string(in_repo("deploy/nats.conf")).unwrap()), granted);
}

#[tokio::test]
async fn values_that_are_misspelt_unsafe_or_ambiguous_are_refused() {
    let echo = json!({"provider": "echo"});
    for (more, why) in [
        (json!({"image": {"repository": ""}}), "set image.repository"),
        (json!({"keeper": {"replica": 2}}), "replica"),
        (json!({"nats": {"replicas": 2}}), "replicas"),
        (json!({"nats": {"url": "nats://user:password@nats"}}), "url"),
        (json!({"extraApprovers": {"console": {"image": "x"}}}), "console"),
        (json!({"config": {"nats": {"url": "nats://elsewhere"}}}), "url"),
        (json!({"config": {"models": {"a": {"provider": "openai", "apiKey": "sk-1"}}}}), "model.secrets"),
        (json!({"config": {"models": {"b": echo, "a": echo}}}), "config.defaults.models"),
        (json!({"injector": {"tls": {"existingSecret": "mine"}}}), "injector.tls.ca"),
    ] {
        assert_has(render(more).await.unwrap_err(), why);
    }
}

#[tokio::test]
async fn with_a_users_own_broker_and_secrets_nothing_is_generated() {
    let own = json!({
        "nats": {"url": "tls://nats.example:4222", "ca": "PEM"},
        "existingSecret": "mine",
        "injector": {"tls": {"existingSecret": "my-tls", "ca": "PEM"}},
        "podMonitor": {"enabled": true},
    });
    let objects = render(own.clone()).await.unwrap();
    assert_eq!(objects, render(own).await.unwrap());
    assert!(objects.iter().all(|object| object["kind"] != "Secret" && object["kind"] != "StatefulSet"));
    assert_lacks(json!(objects), "sluice-generated");
    let config = text(&find(&objects, "ConfigMap", "sluice-config").unwrap()["data"]["sluice.yaml"]);
    let nats = crate::config::parse(config).unwrap().nats.unwrap();
    assert_eq!(
        (nats.url.resolve().unwrap(), nats.ca_file),
        ("tls://nats.example:4222".into(), Some("nats-ca.pem".into()))
    );
    let monitor = &find(&objects, "PodMonitor", "sluice-sidecars").unwrap()["spec"];
    assert_eq!(
        (&monitor["namespaceSelector"]["any"], text(&monitor["podMetricsEndpoints"][0]["port"])),
        (&json!(true), "sluice-admin")
    );
}

#[tokio::test]
async fn the_alerts_and_the_dashboard_are_those_in_deploy() {
    let values =
        json!({"prometheusRule": {"enabled": true, "labels": {"team": "a"}}, "dashboard": {"enabled": true}});
    let objects = render(values).await.unwrap();
    let read = |name| std::fs::read_to_string(in_repo("deploy/monitoring").join(name)).unwrap();
    let rule = find(&objects, "PrometheusRule", "sluice-alerts").unwrap();
    assert_eq!(rule["spec"], serde_saphyr::from_str::<Value>(&read("alerts.yaml")).unwrap());
    assert_eq!(rule["metadata"]["labels"]["team"], "a");
    let dashboard = find(&objects, "ConfigMap", "sluice-dashboard").unwrap();
    assert_eq!(text(&dashboard["data"]["sluice.json"]).trim(), read("dashboard.json").trim());
    assert_eq!(dashboard["metadata"]["labels"]["grafana_dashboard"], "1");
}
