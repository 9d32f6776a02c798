//! How a child is started: its command, and the environment that it may see.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::Context;
use tokio::process::Command;

use crate::config;

/// A program needs these, even if the config happens to use one beside a secret.
const ORDINARY_VARIABLES: [&str; 8] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "PWD", "TMPDIR"];

/// What no child inherits. It only grows, since a secret stays in the environment when the file drops it.
#[derive(Default)]
pub struct Secrets {
    pub variables: HashSet<String>,
    /// Any variable that holds one of these is left out, whatever its name.
    pub values: HashSet<String>,
}

pub struct Launch {
    pub(super) program: String,
    args: Vec<String>,
    env: Vec<(OsString, OsString)>,
    cwd: Option<PathBuf>,
}

impl Launch {
    /// The child inherits Sluice's environment, since that is how an agent's file hands a wrapped
    /// server its settings, but for `secrets` and Sluice's own variables. `door` is the host of the direct
    /// door, if it is to call its models there.
    pub fn new(command: &config::Command, secrets: &Secrets, door: Option<&str>) -> anyhow::Result<Self> {
        let is_ours = |name: &str, value: &str| {
            (secrets.variables.contains(name) && !ORDINARY_VARIABLES.contains(&name))
                || name.starts_with("SLUICE_")
                || (name.starts_with("OTEL_") && name.ends_with("_HEADERS"))
                || name.ends_with("_CUSTOM_HEADERS")
                || (door.is_some() && config::leads_round_the_door(name))
                || secrets.values.iter().any(|secret| value.contains(secret))
        };
        let mut env: Vec<_> = std::env::vars_os()
            .filter(|(name, value)| !is_ours(&name.to_string_lossy(), &value.to_string_lossy()))
            .collect();
        for (name, value) in &command.env {
            env.push((name.into(), value.resolve().with_context(|| format!("env.{name}"))?.into()));
        }
        if let Some(host) = door {
            exempt_from_proxy(&mut env, host);
        }
        let args: Result<_, _> = command.args.iter().map(config::Template::resolve).collect();
        let (program, cwd) = (command.program.resolve().context("command")?, command.cwd.clone());
        Ok(Self { program, args: args.context("args")?, env, cwd })
    }

    /// In a process group of its own, with three pipes.
    pub(super) fn command(&self, more_env: &[(&str, String)]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).env_clear().envs(self.env.iter().map(|(name, value)| (name, value)));
        command.envs(more_env.iter().cloned()).process_group(0).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(cwd) = &self.cwd {
            command.current_dir(cwd);
        }
        command
    }
}

/// Most HTTP clients would send even a request for loopback to `HTTP_PROXY`, with its prompt and its token.
fn exempt_from_proxy(env: &mut Vec<(OsString, OsString)>, host: &str) {
    let last = |wanted: &str| {
        env.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
    };
    if last("HTTP_PROXY").or(last("HTTPS_PROXY")).or(last("ALL_PROXY")).is_some() {
        let exempt = match last("NO_PROXY").filter(|value| !value.is_empty()) {
            Some(all) if all == "*" => return,
            Some(others) => format!("{},{host}", others.display()),
            None => host.into(),
        };
        env.extend(["NO_PROXY", "no_proxy"].map(|name| (name.into(), exempt.clone().into())));
    }
}
