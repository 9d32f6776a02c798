//! The flags that narrow a command to some agents and servers. Doc comments here are the help text.

use clap::Args;

use crate::domain::{Name, Scope};

/// These have no variables, since the `SLUICE_AGENT` of a sidecar's shell must not narrow a stop.
#[derive(Args)]
pub(super) struct ScopeArgs {
    /// Only this namespace
    #[arg(long, value_name = "NAME")]
    namespace: Option<Name>,
    /// Only the agent of this name
    #[arg(long, value_name = "NAME")]
    agent: Option<Name>,
    /// Only this server
    #[arg(long, value_name = "NAME")]
    server: Option<Name>,
}

impl From<ScopeArgs> for Scope {
    fn from(ScopeArgs { namespace, agent, server }: ScopeArgs) -> Self {
        Self { namespace, agent, server }
    }
}
