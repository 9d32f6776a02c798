//! Puts Sluice into one entry. The agent goes on applying the entry's `env`, `cwd` and the like, now to
//! Sluice, and the server inherits them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::agent::{Agent, Environment};
use super::endpoint::{Endpoint, Remote};
use super::entry::{self, Entry, HEADER_KEYS, TRANSPORT_KEYS, URL_KEYS, URL_VARIABLE};
use super::launcher::{Launcher, STATE_VARIABLE, chosen_servers, is_variable_name};
use super::summary::public_url;
use crate::config::{Config, Flags, KEY_VARIABLE, Source, leads_round_the_door};
use crate::domain::{Mode, Name};

/// How the variables begin of the providers that the direct door stands in for.
const DOOR_PROVIDERS: [&str; 4] = ["OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_"];
const NETWORK_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"];

pub struct Wrapper<'a> {
    pub launcher: &'a Launcher,
    /// The settings that every proxy gets.
    pub source: &'a Source,
    /// The servers that are to use the direct door, by the agent's names for them.
    pub direct: &'a [String],
}

/// An entry as it is being changed.
struct Draft {
    agent: Agent,
    entry: Entry,
    /// The words for the proxy that only this server has.
    args: Vec<String>,
    notes: Vec<String>,
}

impl Wrapper<'_> {
    /// The settings of the proxy for a server of this name. They do not depend on its command.
    pub fn settings_for(&self, name: &Name) -> Source {
        let (server, command) = (Some(name.clone()), vec![name.to_string()]);
        Source {
            file: self.source.file.clone(),
            flags: Flags { server, command, ..self.source.flags.clone() },
        }
    }

    /// The new entry, and what its user should know. An error is the reason to leave the entry alone.
    pub(super) fn wrap(&self, agent: Agent, name: &str, old: &Entry) -> Result<(Entry, Vec<String>)> {
        let endpoint = Endpoint::of(agent, old)?;
        let is_direct = self.direct.iter().any(|direct| direct == name);
        // A leading dash would be read as a flag.
        let name = Name::nearest(name.trim_start_matches('-'));
        let source = self.settings_for(&name);
        let config = source.load().map_err(|faults| anyhow!("the proxy would not start: {faults}"))?;
        let servers = chosen_servers(&config, &source.flags).context("the proxy would not start")?;
        let server = servers.first().context("the proxy would not start")?;
        let samples = server.rules.mode != Mode::Off;
        ensure!(
            samples || !is_direct,
            "--direct needs --sampling and a model, or its model calls would fail"
        );

        let mut draft = Draft { agent, entry: old.clone(), args: Vec::new(), notes: Vec::new() };
        if agent == Agent::VsCode && !samples {
            draft.notes.push(
                "Sluice will refuse sampling, which VS Code could answer; to keep it, add `--sampling auto --model agent`".into(),
            );
        }
        match endpoint {
            Endpoint::Command(words) => draft.start(words, &config, is_direct)?,
            Endpoint::Remote(_) if is_direct => bail!("--direct is only for a server that Sluice starts"),
            Endpoint::Remote(remote) => draft.dial(&remote)?,
        }
        draft.entry.insert("command".into(), self.launcher.program.as_str().into());
        draft.entry.insert("args".into(), self.launcher.args(&name, &draft.args).into());
        draft.provide(self.launcher.variables(&config, server), old)?;
        // In this order, a URL's line becomes the command's, and keeps its comment.
        let is_first = |key: &str| ["command", "args"].contains(&key);
        let (first, rest): (Entry, Entry) = draft.entry.into_iter().partition(|(key, _)| is_first(key));
        Ok((first.into_iter().chain(rest).collect(), draft.notes))
    }
}

impl Draft {
    /// Sluice keeps providers' keys from a child, so the flags hand back those that the server had.
    fn start(&mut self, words: Vec<String>, config: &Config, is_direct: bool) -> Result<()> {
        let secrets = config.secret_variables();
        let is_withheld = |name: &&str| {
            secrets.contains(*name) || config.is_credential(name) || is_direct && leads_round_the_door(name)
        };
        let mut kept: Vec<_> = entry::variables(&self.entry).into_iter().filter(is_withheld).collect();
        if is_direct {
            let program = words.first().and_then(|program| program.rsplit('/').next());
            ensure!(
                !matches!(program, Some("docker" | "podman")),
                "it runs in a container, which cannot reach the direct door"
            );
            self.args.push("--direct".into());
            let is_replaced = |name: &mut &str| DOOR_PROVIDERS.iter().any(|start| name.starts_with(start));
            let moved = kept.extract_if(.., is_replaced);
            self.notes.extend(
                moved.map(|name| format!("{name} stays with Sluice, and the server no longer gets it")),
            );
            let others = kept.iter().filter(|name| leads_round_the_door(name));
            self.notes.extend(
                others.map(|name| format!("the server keeps {name}, and Sluice does not see its use")),
            );
        } else if self.agent.environment() == Environment::Inherited {
            // The agent's environment and an `envFile` may hold keys that the entry does not show.
            self.args.push("--keep-keys".into());
            kept.retain(|name| !config.is_credential(name));
        }
        ensure!(
            kept.iter().all(|name| is_variable_name(name)),
            "the name of one of its keys has more than letters, digits and `_`"
        );
        self.args.extend(kept.into_iter().flat_map(|name| ["--keep-env".into(), name.into()]));
        self.args.push("--".into());
        self.args.extend(words);
        Ok(())
    }

    /// The URL and the headers go into `env`, which other users cannot read as they can a command line.
    fn dial(&mut self, remote: &Remote<'_>) -> Result<()> {
        let of_codex = ["env_http_headers", "bearer_token_env_var"];
        for key in URL_KEYS.iter().chain(&HEADER_KEYS).chain(&of_codex) {
            self.entry.shift_remove(*key);
        }
        for key in TRANSPORT_KEYS {
            self.entry.entry(key).and_modify(|transport| *transport = "stdio".into());
        }
        entry::set_variable(&mut self.entry, URL_VARIABLE, remote.url)?;
        for (place, (header, value)) in remote.headers.iter().enumerate() {
            let variable = format!("SLUICE_HEADER_{}", place + 1);
            entry::set_variable(&mut self.entry, &variable, value)?;
            self.args.extend(["--header-env".into(), format!("{header}={variable}")]);
        }
        for (header, variable) in &remote.header_variables {
            entry::forward_variable(&mut self.entry, variable)?;
            self.args.extend(["--header-env".into(), format!("{header}={variable}")]);
        }
        if let Some(variable) = remote.bearer_variable {
            entry::forward_variable(&mut self.entry, variable)?;
            self.args.extend(["--bearer-env".into(), variable.into()]);
        }
        if self.agent.environment() == Environment::ByName {
            // Codex dialled through the network's proxy itself, and does not tell its servers of one.
            for name in NETWORK_VARIABLES.iter().filter(|name| std::env::var_os(name).is_some()) {
                entry::forward_variable(&mut self.entry, name)?;
            }
        }
        let mut headers = remote.headers.iter().chain(&remote.header_variables);
        if remote.bearer_variable.is_none()
            && !headers.any(|(name, _)| name.eq_ignore_ascii_case("authorization"))
        {
            let url = public_url(remote.url).unwrap_or("URL");
            self.notes.push(format!(
                "if it uses OAuth, the agent's login no longer counts: run `sluice login {url}`"
            ));
        }
        Ok(())
    }

    /// Sees that the proxy gets the variables that it reads. No value is copied from this shell but a path.
    fn provide(&mut self, needed: BTreeSet<String>, old: &Entry) -> Result<()> {
        let (agent, own) = (self.agent, entry::variables(old));
        for name in &needed {
            if own.contains(&name.as_str()) {
                if let Some(endpoint) = own.iter().find(|own| is_endpoint(own) && leads_round_the_door(name))
                {
                    bail!(
                        "its {name} may be for its {endpoint}, so Sluice's model must not use it; set {KEY_VARIABLE}"
                    );
                }
                self.notes.push(format!("Sluice reads the entry's {name} too"));
                continue;
            }
            match agent.environment() {
                Environment::Inherited => {}
                Environment::ByReference => {
                    entry::set_variable(&mut self.entry, name, &format!("${{{name}}}"))?
                }
                Environment::ByName => entry::forward_variable(&mut self.entry, name)?,
                Environment::Closed => entry::set_variable(&mut self.entry, name, "")?,
            }
            self.notes.push(match agent.environment() {
                Environment::Closed => format!("fill in {name}, which Sluice reads"),
                _ => format!("Sluice reads {name}, so set it where {agent} is started"),
            });
        }
        match std::env::var(STATE_VARIABLE) {
            Ok(folder) if !folder.is_empty() => entry::set_variable(&mut self.entry, STATE_VARIABLE, &folder),
            _ => Ok(()),
        }
    }
}

/// Whether a variable may send a provider's SDK to another seller, whose key then has the provider's name.
fn is_endpoint(name: &str) -> bool {
    let ends_in = |ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
    ends_in(&["BASE_URL", "API_BASE"])
        || leads_round_the_door(name) && ends_in(&["_URL", "_HOST", "_ENDPOINT"])
}
