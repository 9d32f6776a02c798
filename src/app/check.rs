//! `sluice check`.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use async_nats::Client;
use futures::future::join_all;
use tokio::time::Instant;

use super::Operator;
use super::proxy::direct_url;
use super::sidecar::Sidecar;
use crate::broker::{self, Kind};
use crate::config::{Config, Faults, Live, Server, Source, Template, USER_APPROVER};
use crate::keeper::Policy;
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

/// The settings, or every fault of the config and of its policy file.
pub fn load(source: &Source) -> anyhow::Result<Config> {
    let config = source.load();
    let policy_file =
        config.as_ref().map_or_else(Faults::policy_file, |config| config.policy_file.as_deref());
    match (policy_file.map(Policy::load).transpose(), config) {
        (Err(of_policy), Err(of_config)) => bail!("{of_config}\n{of_policy:#}"),
        (policy, config) => policy.and(Ok(config?)),
    }
}

/// Tries the broker, the keeper, the workers and the servers. No model is called.
pub async fn connect(config: Config) -> anyhow::Result<Vec<Finding>> {
    let (live, _) = Live::new(config);
    let mut findings = Vec::new();
    match Operator::connect(live.now()).await {
        Err(error) => findings.push(("broker".into(), Err(error))),
        Ok(operator) => {
            findings.extend(
                operator
                    .client
                    .as_ref()
                    .map(|client| ("broker".into(), Ok(format!("NATS {}", client.server_info().version)))),
            );
            let (status, workers) = tokio::join!(operator.keeper.status(), operator.workers());
            findings.push((
                "keeper".into(),
                status.map(|status| status.store).map_err(|fault| anyhow!(fault.detail())),
            ));
            findings.extend(workers);
        }
    }
    let gate = Sidecar::without_console(&live, &Metrics::new()?).await?.gate;
    // A child is only greeted, so its direct door need not be open.
    let direct_url = direct_url(live.now().listen);
    for name in live.now().servers.keys() {
        let greeted = async {
            let proxy =
                Proxy::new(gate.clone(), std::slice::from_ref(name), Front::Stdio, Some(direct_url.clone()))?;
            let version = proxy.probe(name).await;
            proxy.close().await;
            anyhow::Ok(format!("speaks MCP {}", version?))
        };
        findings.push((format!("server {name}"), greeted.await));
    }
    Ok(findings)
}

impl Operator {
    /// Whether each model and approver that a server needs has a worker.
    pub async fn workers(&self) -> Vec<Finding> {
        let label =
            |kind, name: &Name| format!("{} {name}", if kind == Kind::Model { "model" } else { "approver" });
        let needs = self.config.servers.values().flat_map(|server| {
            needed_workers(server).map(move |(kind, name)| (label(kind, name), (kind, name, server)))
        });
        let find = async |(what, (kind, name, server)): (String, (Kind, &Name, &Arc<Server>))| {
            let own = |name: &Template| name.resolve_name().unwrap_or_else(|_| Name::nearest("default"));
            let who = Who {
                namespace: own(&self.config.namespace),
                agent: own(&self.config.agent),
                server: server.name.clone(),
            };
            match &self.client {
                _ if self
                    .config
                    .models
                    .get(name)
                    .is_some_and(|model| kind == Kind::Model && model.provider.way().is_some()) =>
                {
                    (what, Ok("needs no worker".into()))
                }
                Some(client) => (what, find_worker(client, kind, name, &who).await),
                None => (what, Ok("runs inside each proxy".into())),
            }
        };
        join_all(needs.collect::<BTreeMap<_, _>>().into_iter().map(find)).await
    }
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
