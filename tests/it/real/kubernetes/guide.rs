//! The manual's values and manifests, from its own text.

use serde_json::Value;

use super::chart::{find, render};
use super::cluster::Cluster;
use super::release::Release;
use super::{documents, text};
use crate::docs::{all_blocks, blocks};
use crate::harness::assert_has;
use crate::harness::messages::{assert_answered, prompt};
use crate::harness::provider::Provider;
use crate::harness::server::Server;
use crate::harness::stage::Transport;

#[tokio::test]
async fn the_guide_leads_to_an_answered_request() {
    let (cluster, server, provider) =
        tokio::join!(Cluster::start(), Server::start(Transport::Http), Provider::answering("Paris"));
    let steps = blocks("kubernetes.md", "yml");
    let mut values = documents(&steps[0]).remove(0);
    values["config"]["servers"]["docs"]["url"] = server.url.as_str().into();
    values["config"]["models"]["small"]["baseUrl"] = provider.url.as_str().into();
    cluster.add_namespace("sluice", &[]).await;
    cluster.add_secret("sluice", "provider-keys", serde_json::json!({"OPENAI_API_KEY": "sk-guide"})).await;
    cluster.helm("install", &values).await;
    let mut release = Release::run(cluster).await;

    release.cluster().add_namespace("support", &[]).await;
    for object in documents(&steps[1]) {
        release.cluster().create("support", &object).await.unwrap();
    }
    let pod = release.cluster().pods("support", "app=triage", 1).await.remove(0);
    let mut stage = release.stage(&pod, server).await;
    assert_answered(&stage.sampled(prompt("hi")).await, "Paris");
    assert_eq!(provider.sent()[0].headers["authorization"], "Bearer sk-guide");
    assert_has(release.operate("sluice status").await, "a worker answers");
    assert_has(release.operate("sluice audit").await, "support/triage");
}

#[tokio::test]
async fn all_values_render_a_file_that_sluice_loads() {
    let is_values = |block: &String| !block.contains("apiVersion:") && !block.contains("scrape_configs:");
    let all: Vec<Value> =
        all_blocks("yml").into_iter().filter(is_values).flat_map(|block| documents(&block)).collect();
    assert!(all.len() >= 2);
    for values in all {
        let objects = render(values).await.unwrap();
        let config = &find(&objects, "ConfigMap", "sluice-config").unwrap()["data"]["sluice.yaml"];
        crate::config::parse(text(config)).unwrap();
    }
}
