//! `sluice check`.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use async_nats::Client;
use tokio::time::Instant;

use super::workers;
use crate::broker::{self, Kind};
use crate::config::{Config, Live, Server, USER_APPROVER};
use crate::proxy::{Front, Proxy};
use crate::sampling::{Content, Message, Mode, Name, Offer, Prompt, Role, Stage, Who};
use crate::telemetry::Metrics;

/// One thing that was tried, and what came of it.
pub type Finding = (String, anyhow::Result<String>);

/// What the settings mean for each server. No variable is resolved and nothing is reached.
pub fn describe(config: &Config) -> Vec<String> {
    let describe = |server: &Arc<Server>| {
        let (name, rules) = (&server.name, &server.rules);
        let limits =
            format!("at most {} requests a call and {} tokens each", rules.max_per_call, rules.max_tokens);
        let models = rules.models.join(", ");
        match rules.mode {
            Mode::Off => format!("server {name}: sampling is off"),
            Mode::Auto => format!("server {name}: answered by {models}; {limits}"),
            Mode::Approve => format!(
                "server {name}: approved by {}; answered by {models}; {limits}",
                rules.approvers.join(", ")
            ),
        }
    };
    config.servers.values().map(describe).collect()
}

/// Tries the broker, the workers and the servers, as the proxy would. No model is called.
pub async fn connect(config: Config) -> anyhow::Result<Vec<Finding>> {
    let live = Live::fixed(config);
    let (config, mut findings) = (live.now(), Vec::new());
    let gate = Arc::new(workers::gate(&live, &Metrics::new()?).await?);
    if let Some(nats) = &config.nats {
        let client = broker::probe(nats).await;
        findings.push((
            "broker".into(),
            client
                .as_ref()
                .map(|client| format!("NATS {}", client.server_info().version))
                .map_err(|error| anyhow!("{error:#}")),
        ));
        let mut asked = BTreeSet::new();
        for (client, server) in
            client.iter().flat_map(|client| config.servers.values().map(move |server| (client, server)))
        {
            let who = Who {
                namespace: gate.namespace.clone(),
                agent: gate.agent.clone(),
                server: server.name.clone(),
            };
            for (kind, name) in needed_workers(server) {
                let what = format!("{} {name}", if kind == Kind::Model { "model" } else { "approver" });
                if asked.insert(what.clone()) {
                    findings.push((what, find_worker(client, kind, name, &who).await));
                }
            }
        }
    }
    for name in config.servers.keys() {
        let greeted = async {
            let proxy = Proxy::new(gate.clone(), std::slice::from_ref(name), Front::Stdio)?;
            let version = proxy.probe(name).await;
            proxy.close().await;
            anyhow::Ok(format!("speaks MCP {}", version?))
        };
        findings.push((format!("server {name}"), greeted.await));
    }
    Ok(findings)
}

fn needed_workers(server: &Server) -> impl Iterator<Item = (Kind, &Name)> {
    let rules = &server.rules;
    let approvers =
        rules.approvers.iter().filter(|name| rules.mode == Mode::Approve && ***name != *USER_APPROVER);
    let reviews = approvers.chain(&rules.reviewers).map(|name| (Kind::Review, name));
    reviews.chain(rules.models.iter().map(|name| (Kind::Model, name))).filter(|_| rules.mode != Mode::Off)
}

async fn find_worker(client: &Client, kind: Kind, name: &Name, who: &Who) -> anyhow::Result<String> {
    let messages = vec![Message { role: Role::User, content: Content::from_text("sluice check") }];
    let prompt = Arc::new(Prompt { messages, max_tokens: 1, ..Prompt::default() });
    let mut offer = Offer::new(
        name.clone(),
        who.clone(),
        name.clone(),
        prompt,
        Instant::now() + std::time::Duration::from_secs(2),
    );
    offer.job.stage = (kind == Kind::Review).then_some(Stage::Prompt);
    ensure!(
        broker::is_served(client, kind, offer).await.ok().context("the broker did not take the job")?,
        "no worker answers"
    );
    Ok("a worker answers".into())
}
