//! Which agent a Kubernetes service account is. The injector and the keeper must agree on it.

use anyhow::Error;

use super::Config;
use crate::sampling::Name;

/// The namespace and the agent. Kubernetes allows no `_` in a name, so no two accounts become one
/// agent; for the same reason a name that is too long is refused, not cut.
pub fn identity(namespace: &str, account: &str) -> anyhow::Result<(Name, Name)> {
    Ok((namespace.parse().map_err(Error::msg)?, account.replace('.', "_").parse().map_err(Error::msg)?))
}

impl Config {
    /// Whether `agents` lists this agent, or is absent.
    pub fn knows(&self, namespace: &Name, agent: &Name) -> bool {
        self.agents.is_none() || self.access(namespace, agent).is_some()
    }
}
