//! The flags that narrow a command to some agents and servers. Doc comments here are the help text.

use clap::Args;

use crate::domain::{Name, Scope, user_name};

/// These have no variables, since the `SLUICE_AGENT` of a sidecar's shell must not narrow a stop.
#[derive(Args)]
pub(super) struct ScopeArgs {
    /// Only this namespace
    #[arg(long, value_name = "NAME")]
    namespace: Option<Name>,
    /// Only this agent, as support/triage, or every agent of this name
    #[arg(long, value_name = "NAME", value_parser = parse_agent)]
    agent: Option<String>,
    /// Only this server
    #[arg(long, value_name = "NAME")]
    server: Option<Name>,
    /// Only this end user
    #[arg(long, value_name = "NAME", value_parser = parse_user)]
    user: Option<String>,
}

impl ScopeArgs {
    pub(super) fn into_scope(self) -> anyhow::Result<Scope> {
        let Self { namespace, agent, server, user } = self;
        let scope = Scope { namespace, agent: None, server, user };
        scope.with_agent(agent.as_deref().unwrap_or("*")).map_err(anyhow::Error::msg)
    }
}

/// A proxy serves one agent, so it takes no `*`.
pub(super) fn parse_own_agent(text: &str) -> Result<String, String> {
    text.splitn(2, '/').try_for_each(|part| part.parse::<Name>().map(drop)).map(|()| text.into())
}

fn parse_agent(text: &str) -> Result<String, String> {
    Scope::default().with_agent(text).map(|_| text.into())
}

fn parse_user(text: &str) -> Result<String, &'static str> {
    user_name(text).ok_or("a user's name cannot be blank")
}
