//! Whether each model and approver that a server needs has a worker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::join_all;
use tokio::time::Instant;

use super::Operator;
use crate::broker;
use crate::config::{CONSOLE_APPROVER, Provider, Rules, SCREEN_APPROVER, Template, USER_APPROVER};
use crate::domain::{Content, Message, Mode, Name, Prompt, Role, Stage, Who};
use crate::protocol::Offer;
use crate::protocol::subjects::JobKind;

const TIMEOUT: Duration = Duration::from_secs(2);

impl Operator {
    /// Each worker that is needed, with what came of looking for it.
    pub async fn workers(&self) -> Vec<(String, anyhow::Result<String>)> {
        let all = self.config.all_rules();
        let mut needs = BTreeMap::new();
        for (server, rules) in &all {
            for (kind, name) in needed_by(rules) {
                let role = if kind == JobKind::Model { "model" } else { "approver" };
                needs.insert(format!("{role} {name}"), self.find(kind, name, &server.name));
            }
        }
        join_all(needs.into_iter().map(async |(what, found)| (what, found.await))).await
    }

    /// Offers a job, and never confirms it.
    async fn find(&self, kind: JobKind, name: &Name, server: &Name) -> anyhow::Result<String> {
        let provider =
            self.config.models.get(name).filter(|_| kind == JobKind::Model).map(|model| model.provider);
        if provider.and_then(Provider::ask_kind).is_some() {
            return Ok("needs no worker".into());
        }
        if kind == JobKind::Review && self.config.hooks.contains_key(name) {
            return Ok("is a hook, which is called only with a real request".into());
        }
        let Some(client) = &self.client else { return Ok("runs inside each proxy".into()) };
        let own = |name: &Template| name.resolve_name().unwrap_or_else(|_| Name::nearest("default"));
        let who = Who {
            namespace: own(&self.config.namespace),
            agent: own(&self.config.agent),
            server: server.clone(),
        };
        let messages = vec![Message { role: Role::User, content: Content::from_text("sluice check") }];
        let prompt = Arc::new(Prompt { messages, max_tokens: 1, ..Prompt::default() });
        let mut offer = Offer::new(name.clone(), who, name.clone(), prompt, Instant::now() + TIMEOUT);
        offer.job.stage = (kind == JobKind::Review).then_some(Stage::Prompt);
        let is_served = broker::is_served(client, kind, offer).await;
        ensure!(
            is_served.ok().context("the broker did not take the job")?,
            "no worker answers; {}",
            remedy(name, provider)
        );
        Ok("a worker answers".into())
    }
}

fn needed_by(rules: &Rules) -> impl Iterator<Item = (JobKind, &Name)> {
    let approvers =
        rules.approvers.iter().filter(|name| rules.mode == Mode::Approve && ***name != *USER_APPROVER);
    let reviews = approvers.chain(&rules.reviewers).map(|name| (JobKind::Review, name));
    reviews.chain(rules.models.iter().map(|name| (JobKind::Model, name))).filter(|_| rules.mode != Mode::Off)
}

/// An approver has no `provider`.
fn remedy(name: &str, provider: Option<Provider>) -> String {
    let subscribe_to = |kind: JobKind| format!("yours must subscribe to `{}`", kind.subject(name, ">"));
    match (provider, name) {
        (Some(Provider::External), _) => subscribe_to(JobKind::Model),
        (Some(_), _) => "run `sluice serve model`".into(),
        (None, SCREEN_APPROVER | CONSOLE_APPROVER) => format!("run `sluice serve {name}`"),
        (None, _) => subscribe_to(JobKind::Review),
    }
}
