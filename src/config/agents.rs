//! Who the agents are, and which servers each may use.

use std::collections::BTreeMap;

use anyhow::Error;
use schemars::JsonSchema;
use serde::Deserialize;

use super::file::File;
use super::hints::suggest;
use super::{Config, Faults};
use crate::domain::{Name, Who};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Access {
    pub servers: Vec<Name>,
    /// For policies, audit rows and `sluice usage --by label:KEY`.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

/// The namespace and the agent that a Kubernetes service account is, for the injector and the keeper alike.
///
/// Kubernetes allows no `_` in a name, so no two accounts become one agent; for the same reason a name
/// that is too long is refused, not cut.
pub fn identity(namespace: &str, account: &str) -> anyhow::Result<(Name, Name)> {
    Ok((namespace.parse().map_err(Error::msg)?, account.replace('.', "_").parse().map_err(Error::msg)?))
}

impl Config {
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

impl File {
    pub(super) fn check_agents(&self, faults: &mut Faults) {
        for (agent, access) in self.agents.iter().flatten() {
            let key = format!("agents.{agent}");
            if split(agent).is_none() {
                faults.add(&key, "must be two names with a slash between them, as in support/triage");
            }
            for server in &access.servers {
                if !self.servers.contains_key(server) && !faults.was_written(&format!("servers.{server}")) {
                    let hint = suggest(server, self.servers.keys().map(|name| &**name));
                    faults.add(&format!("{key}.servers"), format!("no server is named `{server}`; {hint}"));
                }
            }
        }
    }
}

/// The namespace and the agent in a key of `agents`.
pub(super) fn split(key: &str) -> Option<(Name, Name)> {
    let (namespace, agent) = key.split_once('/')?;
    namespace.parse().ok().zip(agent.parse().ok())
}
