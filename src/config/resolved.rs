//! The settings once they are checked, with defaults filled in and paths made whole.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use indexmap::IndexMap;

use super::agents;
use super::{
    Access, Bounds, Budget, Callout, Console, Endpoint, Injector, Limits, Model, Nats, Retention, Screen,
    Server, Template, Tls,
};
use crate::domain::{Name, Scope, Who};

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
    pub direct_tls: Option<Tls>,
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

    /// Whether any server may call this model. A file without servers is for sidecars that bring their own.
    pub fn uses(&self, model: &Name) -> bool {
        self.servers.is_empty() || self.servers.values().any(|server| server.rules.uses(model))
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
            Some(agents) => agents.keys().filter_map(|key| agents::split(key)).collect(),
            None => {
                self.namespace.resolve_name().ok().zip(self.agent.resolve_name().ok()).into_iter().collect()
            }
        }
    }

    /// Whether the budget counts some agent's use of the server.
    pub(super) fn may_match(&self, budget: &Budget, server: &Server) -> bool {
        let by_a_listed_agent = self.agents.as_ref().is_none_or(|listed| {
            let users = listed.iter().filter(|(_, access)| access.servers.contains(&server.name));
            let mut users = users.filter_map(|(key, _)| agents::split(key));
            users.any(|(namespace, agent)| budget.matches.overlaps(&Scope::of_agent(&namespace, &agent)))
        });
        by_a_listed_agent && budget.matches.server.as_ref().is_none_or(|name| *name == server.name)
    }

    /// A `priceAs` that names nothing. It reads the catalogue, so only roles that price requests ask.
    pub fn check_prices(&self) -> anyhow::Result<()> {
        for (name, model) in &self.models {
            if let Some(entry) = model.price_as.as_ref().filter(|_| model.pricing().is_none()) {
                anyhow::bail!(
                    "models.{name}.priceAs: the catalogue has no {entry:?}; mend it, or set `price`"
                );
            }
        }
        Ok(())
    }

    /// The servers that this agent may use.
    pub fn servers_of(&self, namespace: &Name, agent: &Name) -> Vec<Name> {
        let who = |server: &Name| Who {
            namespace: namespace.clone(),
            agent: agent.clone(),
            server: server.clone(),
        };
        let relayed = self.servers.values().filter(|server| server.endpoint != Endpoint::DoorOnly);
        relayed.map(|server| server.name.clone()).filter(|server| self.allows(&who(server))).collect()
    }
}
