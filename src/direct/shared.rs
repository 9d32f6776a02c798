//! The servers of `sluice serve direct`. No call passes here, so each of their requests is in the background.

use std::sync::Arc;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::RwLock;
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::caller::{Caller, Callers};
use crate::config::{Config, Server};
use crate::domain::{
    Agent, Api, AskError, AskKind, Door, ModelKind, Outcome, Question, QuotaStatus, Refusal, Reply, Request,
    Tokens,
};
use crate::gate::Gate;
use crate::limits::{Accounts, Capacity};
use crate::net::descriptors;

pub struct SharedServers {
    gate: Arc<Gate>,
    servers: RwLock<Vec<SharedServer>>,
    descriptors: Capacity,
    tasks: TaskTracker,
    cancel: CancellationToken,
}

#[derive(Clone)]
pub struct SharedServer {
    settings: Arc<Server>,
    token: Arc<str>,
    gate: Arc<Gate>,
    accounts: Accounts,
    tasks: TaskTracker,
    cancel: CancellationToken,
}

impl SharedServers {
    /// `tasks` holds the requests that are in the gate.
    pub fn new(gate: Arc<Gate>, tasks: TaskTracker) -> anyhow::Result<Self> {
        let (config, descriptors) = (gate.config.now(), Capacity::new(descriptors::for_servers()));
        let all =
            Self { gate, servers: RwLock::default(), descriptors, tasks, cancel: CancellationToken::new() };
        all.reload(&config)?;
        ensure!(
            !all.servers.read().is_empty(),
            "no server has `direct: {{token: ..., background: true}}`, which the door needs where it sees no calls"
        );
        Ok(all)
    }

    /// Serves those of `config`, or changes nothing. A server without `background` would escape its quota here.
    pub fn reload(&self, config: &Config) -> anyhow::Result<()> {
        let (old, mut new) = (self.servers.read().clone(), Vec::<SharedServer>::new());
        for (name, settings) in &config.servers {
            let Some(direct) = settings.direct.as_ref().filter(|direct| direct.background) else { continue };
            let Some(token) = direct.resolve_token().with_context(|| format!("servers.{name}"))? else {
                continue;
            };
            ensure!(
                new.iter().all(|other| *other.token != token),
                "servers.{name}: another server has the same `direct` token"
            );
            ensure!(
                config.allows(&self.gate.who(name)),
                "`agents` does not list server `{name}` for {}/{}",
                self.gate.namespace,
                self.gate.agent
            );
            let accounts = old.iter().find(|server| server.settings.name == *name).map_or_else(
                || Accounts {
                    memory: self.gate.memory.open_account(),
                    descriptors: self.descriptors.open_account(),
                },
                |server| server.accounts.clone(),
            );
            let (gate, tasks, cancel) = (self.gate.clone(), self.tasks.clone(), self.cancel.clone());
            new.push(SharedServer {
                settings: settings.clone(),
                token: token.into(),
                gate,
                accounts,
                tasks,
                cancel,
            });
        }
        *self.servers.write() = new;
        Ok(())
    }

    pub fn cancel_requests(&self) {
        self.cancel.cancel();
    }
}

impl Callers for SharedServers {
    type Caller = SharedServer;

    fn with_token(&self, token: &str) -> Option<SharedServer> {
        self.servers
            .read()
            .iter()
            .find(|server| server.token.as_bytes().ct_eq(token.as_bytes()).into())
            .cloned()
    }
}

impl Caller for SharedServer {
    fn server(&self) -> Arc<Server> {
        self.settings.clone()
    }

    fn gate(&self) -> &Gate {
        &self.gate
    }

    fn accounts(&self) -> &Accounts {
        &self.accounts
    }

    fn quota(&self, _: ModelKind) -> QuotaStatus {
        QuotaStatus::Within
    }

    async fn run(
        &self,
        api: Api,
        params: Result<Bytes, Refusal>,
        traceparent: Option<String>,
    ) -> (Outcome, Tokens) {
        let (server, quota, origins) = (self.settings.name.clone(), QuotaStatus::Within, Vec::new());
        let request = Request {
            server,
            door: Door::Direct,
            api: Some(api),
            quota,
            call: None,
            origins,
            params,
            traceparent,
        };
        let (gate, memory, cancel) =
            (self.gate.clone(), self.accounts.memory.clone(), self.cancel.child_token());
        let _cancel = cancel.clone().drop_guard();
        // On a task of its own, so that it is recorded though the server hangs up.
        let ended = self.tasks.spawn(async move { gate.run(request, &NoAgent, &memory, cancel).await }).await;
        ended.unwrap_or_else(|_| (Err(Refusal::internal()), Tokens::default()))
    }
}

struct NoAgent;

#[async_trait]
impl Agent for NoAgent {
    fn can(&self, _: AskKind) -> bool {
        false
    }

    async fn ask(&self, _: Question) -> Result<Reply, AskError> {
        Err(AskError::Unable)
    }
}
