//! How an agent starts `sluice proxy --stdio`. `sluice wrap` and `sluice import` both make their entries
//! from this.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::config::{Config, Flags, KEY_VARIABLE, Server};
use crate::domain::Name;

/// An entry copies it, so that the proxy uses the store that this shell's `sluice stop` reaches.
pub const STATE_VARIABLE: &str = "XDG_STATE_HOME";
/// The MCP SDKs pass these on, so a blank must not replace them.
const GIVEN_BY_AGENTS: [&str; 5] = ["HOME", "LOGNAME", "SHELL", "TERM", "USER"];

pub struct Launcher {
    /// In full, since an agent may not have the shell's `PATH`.
    pub program: String,
    flags: Vec<String>,
    /// Variables that stand for flags, since their values may be secret.
    secret: Vec<String>,
    has_base_url: bool,
}

impl Launcher {
    /// `flags` are the words for the proxy, and `settings` what they mean.
    pub fn new(flags: Vec<String>, secret: Vec<String>, settings: &Flags) -> Result<Self> {
        let program = path_text(&std::env::current_exe()?)?;
        Ok(Self { program, flags, secret, has_base_url: settings.base_url.is_some() })
    }

    /// `own` are the words that only this server has.
    pub fn args(&self, server: &Name, own: &[String]) -> Vec<String> {
        let start = ["proxy", "--stdio", "--server", server].map(String::from);
        [&start[..], &self.flags, own].concat()
    }

    /// The variables that the proxy reads, and that an agent may not give it unasked.
    pub fn variables(&self, config: &Config, server: &Server) -> BTreeSet<String> {
        let key = (self.has_base_url && config.nats.is_none()).then_some(KEY_VARIABLE);
        let all = config.variables_of_proxy(server).into_iter().chain(key);
        let all = all.chain(self.secret.iter().map(String::as_str));
        all.filter(|name| !GIVEN_BY_AGENTS.contains(name)).map(String::from).collect()
    }
}

/// The servers that get an entry: the one that `flags` add or name, or else all of this agent's.
pub fn chosen_servers<'c>(config: &'c Config, flags: &Flags) -> Result<Vec<&'c Server>> {
    ensure!(
        !config.servers.is_empty(),
        "there is nothing to wrap; give --upstream URL, a command after `--`, or a file with -c"
    );
    let (namespace, agent) = (
        config.namespace.resolve_name().context("namespace")?,
        config.agent.resolve_name().context("agent")?,
    );
    let own = config.servers_of(&namespace, &agent);
    // A server that the flags add is the last.
    let is_added = flags.upstream.is_some() || !flags.command.is_empty();
    let only = flags.server.as_ref().or(config.servers.keys().last().filter(|_| is_added));
    let wanted = own.iter().filter(|name| only.is_none_or(|only| only == *name));
    let servers: Vec<_> =
        wanted.filter_map(|name| config.servers.get(name)).map(|server| &**server).collect();
    ensure!(!servers.is_empty(), "{namespace}/{agent} has no such server; it has: [{}]", own.join(", "));
    Ok(servers)
}

pub fn path_text(path: &Path) -> Result<String> {
    path.to_str().map(String::from).with_context(|| format!("{} is not UTF-8", path.display()))
}

pub fn is_variable_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
