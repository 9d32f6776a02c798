//! Who the agents are, and which servers each may use.

use std::collections::BTreeMap;

use anyhow::Error;
use schemars::JsonSchema;
use serde::Deserialize;

use super::fault_list::FaultList;
use super::hints::suggest;
use crate::domain::Name;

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

impl Access {
    /// `agent` is its key, and `servers` are those of the file.
    pub(super) fn check(&self, agent: &str, servers: &[&str], faults: &mut FaultList) {
        let key = format!("agents.{agent}");
        if split(agent).is_none() {
            faults.add(&key, "must be two names with a slash between them, as in support/triage");
        }
        for server in &self.servers {
            if !servers.contains(&&**server) && !faults.was_written(&format!("servers.{server}")) {
                let hint = suggest(server, servers.iter().copied());
                faults.add(&format!("{key}.servers"), format!("no server is named `{server}`; {hint}"));
            }
        }
    }
}

/// The namespace and the agent in a key of `agents`.
pub(super) fn split(key: &str) -> Option<(Name, Name)> {
    let (namespace, agent) = key.split_once('/')?;
    namespace.parse().ok().zip(agent.parse().ok())
}
