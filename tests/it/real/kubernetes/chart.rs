//! What the chart renders, without a cluster.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sluice::protocol::rights::sidecar_rights;

use super::cluster::helm;
use super::release::values;
use super::{documents, items, text};
use crate::harness::sluice::{Config, run};
use crate::harness::{assert_has, assert_lacks, in_repo};

pub(super) async fn render(more: Value) -> Result<Vec<Value>, String> {
    let files = Config::new(&values(more).to_string());
    let mut command = helm(files.folder());
    command.args(["template", "sluice", "--kube-version", "1.29.0"]).arg(in_repo("charts/sluice"));
    let ran = run(command.arg("-f").arg(files.folder().join("sluice.yaml"))).await;
    if ran.succeeded { Ok(documents(&ran.stdout)) } else { Err(ran.stderr) }
}

pub(super) fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Option<&'a Value> {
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
async fn the_store_may_fill_three_quarters_of_each_volume() {
    for (size, replicas, bytes) in [("10Gi", 1, 8_053_063_680_u64), ("1.5T", 3, 1_125_000_000_000)] {
        let objects =
            render(json!({"nats": {"replicas": replicas, "storage": {"size": size}}})).await.unwrap();
        let files = &find(&objects, "ConfigMap", "sluice-nats").unwrap()["data"];
        assert_has(text(&files["nats.conf"]), &format!("max_file_store: {bytes}\n"));
        assert_has(text(&files["accounts.conf"]), &format!("{{max_file: {}}}", bytes * replicas));
    }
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
        (json!({"image": {"repository": "registry.example:5000/sluice:0.1.0"}}), "put that in image.tag"),
        (json!({"config": {"server": {}}}), "'server'"),
        (json!({"config": {"servers": {"a": {"url": "http://a/mcp", "samplng": "auto"}}}}), "'samplng'"),
        (json!({"config": {"budgets": [{"name": "a", "usd": 1}]}}), "'window'"),
        (json!({"config": {"models": {"a": {"provider": "openai", "model": "a"}}}}), "a needs a key"),
        (json!({"config": {"policyFile": "policy.cedar"}}), "under that name in files"),
        (json!({"injector": {"tls": {"existingSecret": "mine"}}}), "injector.tls.ca"),
    ] {
        assert_has(render(more).await.unwrap_err(), why);
    }
}

#[tokio::test]
async fn a_model_worker_can_have_a_cloud_identity_and_keys_as_files() {
    let labels = json!({"azure.workload.identity/use": "true", "app.kubernetes.io/component": "other"});
    let model = json!({"serviceAccountName": "models", "podLabels": labels, "secrets": ["keys"]});
    let models = json!({"a": {"provider": "azure", "model": "a", "baseUrl": "https://a.invalid"}});
    let objects = render(json!({"model": model, "config": {"models": models}})).await.unwrap();
    let pod = &find(&objects, "Deployment", "sluice-model").unwrap()["spec"]["template"];
    assert_eq!(pod["spec"]["serviceAccountName"], "models");
    assert_eq!(pod["metadata"]["labels"]["azure.workload.identity/use"], "true");
    assert_eq!(pod["metadata"]["labels"]["app.kubernetes.io/component"], "model");
    assert_eq!(pod["spec"]["containers"][0]["volumeMounts"][1]["mountPath"], "/etc/sluice-secrets/keys");
    assert_eq!(pod["spec"]["volumes"][1]["secret"]["secretName"], "keys");
}

/// Only which keys a schema has and needs, since Sluice reads values more freely than Helm would.
fn keys(schema: &Value) -> Option<Value> {
    let schema = items(&schema["anyOf"]).find(|choice| choice["type"] == "object").unwrap_or(schema);
    let Some(members) = schema["properties"].as_object() else {
        let by_name = schema["patternProperties"].as_object().and_then(|patterns| patterns.values().next());
        let by_name = by_name.or(schema.get("additionalProperties")).and_then(keys);
        let in_list = || Some(json!({"items": keys(schema.get("items")?)?}));
        return by_name.map(|keys| json!({"additionalProperties": keys})).or_else(in_list);
    };
    let mut kept = json!({"propertyNames": {"enum": members.keys().collect::<Vec<_>>()}});
    if let Some(required) = schema.get("required") {
        (kept["type"], kept["required"]) = ("object".into(), required.clone());
    }
    for (name, member) in
        members.iter().filter(|(name, _)| !["nats", "callout", "injector"].contains(&name.as_str()))
    {
        keys(member).into_iter().for_each(|inner| kept["properties"][name] = inner);
    }
    Some(kept)
}

#[test]
fn the_chart_knows_the_same_config_keys_as_sluice() {
    let chart = std::fs::read_to_string(in_repo("charts/sluice/values.schema.json")).unwrap();
    let (chart, wanted): (Value, _) =
        (serde_json::from_str(&chart).unwrap(), keys(&sluice::config::schema()).unwrap());
    assert!(
        chart["definitions"]["configKeys"] == wanted,
        "configKeys in values.schema.json should be:\n{wanted}"
    );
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
