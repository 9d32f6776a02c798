//! The settings once they are checked, with defaults filled in and paths made whole.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use indexmap::IndexMap;

use super::{
    Access, Bounds, Budget, Callout, Console, Injector, Limits, Model, Nats, Retention, Screen, Server,
    Template,
};
use crate::domain::{Name, Who};

/// Where a proxy serves its metrics and probes, unless `admin` says otherwise.
pub const DEFAULT_ADMIN_PORT: u16 = 9642;

#[derive(Debug, PartialEq)]
pub struct Config {
    /// The file's full path.
    pub path: Option<PathBuf>,
    /// Of the sections that the keeper enforces, as they were written.
    pub digests: BTreeMap<String, String>,
    pub namespace: Template,
    pub agent: Template,
    pub listen: SocketAddr,
    pub listen_token: Option<Template>,
    pub direct_listen: Option<SocketAddr>,
    pub allowed_hosts: Vec<String>,
    pub admin: Option<SocketAddr>,
    pub nats: Option<Nats>,
    pub limits: Limits,
    pub servers: IndexMap<Name, Arc<Server>>,
    pub(super) unlisted_servers: Bounds,
    pub models: IndexMap<Name, Model>,
    pub(super) state_dir: Option<PathBuf>,
    pub(super) agents: Option<IndexMap<String, Access>>,
    pub budgets: Vec<Budget>,
    pub policy_file: Option<PathBuf>,
    pub retention: Retention,
    pub screen: Screen,
    pub console: Option<Console>,
    pub callout: Option<Callout>,
    pub injector: Option<Injector>,
}

impl Config {
    pub fn state_dir(&self) -> anyhow::Result<PathBuf> {
        let of_user = || {
            let xdg = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
            Some(xdg.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("sluice"))
        };
        self.state_dir.clone().or_else(of_user).context("this user has no home directory; set `stateDir`")
    }

    /// Whether any server names this approver, for prompts or for answers.
    pub fn names_approver(&self, approver: &str) -> bool {
        let mut named = self
            .servers
            .values()
            .flat_map(|server| server.rules.approvers.iter().chain(&server.rules.reviewers));
        named.any(|name| &**name == approver)
    }

    pub fn bounds(&self, server: &Name) -> Bounds {
        self.servers
            .get(server)
            .map_or_else(|| self.unlisted_servers.clone(), |server| (&server.rules).into())
    }

    pub fn access(&self, namespace: &Name, agent: &Name) -> Option<&Access> {
        self.agents.as_ref()?.get(&format!("{namespace}/{agent}"))
    }

    /// Whether `agents` lets this agent use this server.
    pub fn allows(&self, who: &Who) -> bool {
        self.agents.is_none()
            || self
                .access(&who.namespace, &who.agent)
                .is_some_and(|access| access.servers.contains(&who.server))
    }

    /// Whether `agents` lists this agent, or is absent.
    pub fn knows(&self, namespace: &Name, agent: &Name) -> bool {
        self.agents.is_none() || self.access(namespace, agent).is_some()
    }

    /// The agents that the file names, which without `agents` is the one that it is for.
    pub fn named_agents(&self) -> Vec<(Name, Name)> {
        match &self.agents {
            Some(agents) => agents.keys().filter_map(|key| super::agents::split(key)).collect(),
            None => {
                self.namespace.resolve_name().ok().zip(self.agent.resolve_name().ok()).into_iter().collect()
            }
        }
    }

    /// The servers that this agent may use.
    pub fn servers_of(&self, namespace: &Name, agent: &Name) -> Vec<Name> {
        let who = |server: &Name| Who {
            namespace: namespace.clone(),
            agent: agent.clone(),
            server: server.clone(),
        };
        self.servers.keys().filter(|server| self.allows(&who(server))).cloned().collect()
    }
}
