//! The file as it is written. Doc comments here are the descriptions in its JSON Schema.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;

use super::conform::Conform;
use super::faults::suggest;
use super::rules::RuleKeys;
use super::screen::ScreenKeys;
use super::server::ServerKeys;
use super::values::{Address, Period, Size};
use super::{Budget, Callout, Config, Console, Faults, Injector, Model, Nats, Provider, Template, yaml};
use crate::sampling::Name;

/// Settings for every role of Sluice.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(title = "Sluice", deny_unknown_fields)]
pub(super) struct File {
    /// For editors. Sluice ignores it.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// With `agent`, who is charged. Default: default.
    pub(super) namespace: Option<Template>,
    /// The agent that this proxy serves. Default: default.
    pub(super) agent: Option<Template>,
    /// Where the proxy serves MCP, at /mcp/<server>. Default: 127.0.0.1:8642.
    pub(super) listen: Option<Address>,
    /// Where the proxy serves the direct door alone, for servers in other pods.
    direct_listen: Option<Address>,
    /// Names besides loopback's by which agents and browser pages may reach the proxy.
    allowed_hosts: Vec<String>,
    /// Where the proxy serves /metrics, /healthz and /readyz. Default: 127.0.0.1:9642.
    pub(super) admin: Option<Address>,
    /// Where the keeper's SQLite file is, without a broker. Default: the user's state directory.
    state_dir: Option<PathBuf>,
    /// The broker. Without one, workers run inside the proxy.
    pub(super) nats: Option<Nats>,
    limits: Limits,
    /// Rules for every server. A server can set any of them for itself.
    pub(super) defaults: RuleKeys,
    /// The MCP servers, by name.
    pub(super) servers: IndexMap<Name, ServerKeys>,
    /// The models that may answer, by name.
    pub(super) models: IndexMap<Name, Model>,
    /// By namespace/agent. When this is present, an agent gets only the servers listed for it.
    agents: Option<IndexMap<String, Access>>,
    /// Limits on what servers may use. A request must fit in every one that matches it.
    #[schemars(with = "Vec<Budget>")]
    pub(super) budgets: Vec<Option<Budget>>,
    /// Cedar policies for `call_model`. Without a file, every request is permitted.
    policy_file: Option<PathBuf>,
    retention: Retention,
    /// What the `screen` approver looks for. It needs no settings.
    screen: ScreenKeys,
    /// The web page and API where people review requests. `console: {}` is enough.
    pub(super) console: Option<Console>,
    callout: Option<Callout>,
    injector: Option<Injector>,
    #[serde(skip)]
    written: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Access {
    pub servers: Vec<Name>,
    /// For policies, audit rows and `sluice usage --by label:KEY`.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Retention {
    /// How long rows and changes of the controls are kept. Default: 90d.
    pub audit: Period,
    /// How long daily totals are kept. Default: 400d.
    pub usage: Period,
}

impl Default for Retention {
    fn default() -> Self {
        Self { audit: Period(Duration::from_hours(24 * 90)), usage: Period(Duration::from_hours(24 * 400)) }
    }
}

/// Past a limit, the request concerned gets an error at once, and the rest carry on.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Limits {
    /// The largest MCP message, in either direction. Default: 32MiB.
    pub message_bytes: Size,
    /// Legacy sessions, for each server that has a URL. Default: 16384.
    #[schemars(range(min = 1))]
    pub sessions: u32,
    /// Legacy sessions, each a process, for each server that has a command. Default: 128.
    #[schemars(range(min = 1))]
    pub processes: u32,
    /// Requests, parked calls and tasks that are open, for each server. Default: 16384.
    #[schemars(range(min = 1))]
    pub open_calls: u32,
    /// Sampling requests that wait for an approver or a model, for each server. Default: 16384.
    #[schemars(range(min = 1))]
    pub waiting: u32,
    /// Rounds of `input_required` that Sluice answers in one call. Default: 64.
    #[schemars(range(min = 1))]
    pub rounds: u32,
    /// How long a session, a task or a parked call lasts with no sign of the agent. Default: 1h.
    pub idle: Period,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_bytes: Size(32 << 20),
            sessions: 16_384,
            processes: 128,
            open_calls: 16_384,
            waiting: 16_384,
            rounds: 64,
            idle: Period(Duration::from_hours(1)),
        }
    }
}

/// The JSON Schema that editors complete from, and that a file is held to.
pub fn schema() -> serde_json::Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<File>().to_value()
}

impl File {
    /// The values that have no fault of their own; `None` if the text is not YAML.
    pub(super) fn read(source: &str, faults: &mut Faults) -> Option<Self> {
        let source = source.trim_start_matches('\u{feff}');
        if source.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#')) {
            return Some(Self::default());
        }
        let tree = yaml::parse(source).map_err(|error| {
            faults.add_at(error.location().map(|at| at.line()), yaml::explain(&error, source))
        });
        let clean = Conform { source, faults }.value("", &tree.ok()?, &schema())?;
        let file = Self::deserialize(&clean).map_err(|error| faults.add("", error)).ok()?;
        Some(Self { written: clean, ..file })
    }

    pub(super) fn resolve(mut self, folder: &Path, faults: &mut Faults) -> Config {
        for provider in Provider::BUILT_IN {
            self.models
                .entry(Name::nearest(&provider.to_string()))
                .or_insert_with(|| Model { accepts: Vec::new(), ..Model::new(provider) });
        }
        for (name, model) in &self.models {
            model.check(&format!("models.{name}"), self.nats.is_some(), faults);
        }
        self.defaults.check("defaults", &self, faults);
        for (index, budget) in self.budgets.iter().enumerate() {
            budget.iter().for_each(|budget| budget.check(index, &self, faults));
        }
        self.check_agents(faults);
        self.console.iter().for_each(|console| console.check(faults));
        let server = |(name, keys): (&Name, &ServerKeys)| {
            Some((name.clone(), Arc::new(keys.resolve(name, &self, folder, faults)?)))
        };
        let servers = self.servers.iter().filter_map(server).collect();
        Config {
            screen: self.screen.resolve(&self, faults),
            namespace: identity("namespace", self.namespace, faults),
            agent: identity("agent", self.agent, faults),
            listen: self.listen.map_or(([127, 0, 0, 1], 8642).into(), |address| address.0),
            direct_listen: self.direct_listen.map(|address| address.0),
            allowed_hosts: self.allowed_hosts,
            admin: self.admin.map(|address| address.0),
            nats: self.nats.map(|nats| nats.resolve(folder, faults)),
            limits: self.limits,
            servers,
            models: self.models,
            state_dir: self.state_dir.map(|path| within(folder, &path)),
            agents: self.agents,
            budgets: self.budgets.into_iter().flatten().collect(),
            policy_file: self.policy_file.map(|path| within(folder, &path)),
            retention: self.retention,
            console: self.console,
            callout: self.callout.map(|callout| callout.resolve(folder, faults)),
            injector: self.injector.map(|injector| injector.resolve(self.written, folder)),
        }
    }

    pub(super) fn check_model_name(&self, key: &str, model: &Name, faults: &mut Faults) {
        if !self.models.contains_key(model) && !faults.was_written(&format!("models.{model}")) {
            faults.add(
                key,
                format!(
                    "no model is named `{model}`; {}",
                    suggest(model, self.models.keys().map(|name| &**name))
                ),
            );
        }
    }

    fn check_agents(&self, faults: &mut Faults) {
        for (agent, access) in self.agents.iter().flatten() {
            let key = format!("agents.{agent}");
            if !agent.split_once('/').is_some_and(|(namespace, agent)| {
                namespace.parse::<Name>().and(agent.parse::<Name>()).is_ok()
            }) {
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

fn identity(key: &str, written: Option<Template>, faults: &mut Faults) -> Template {
    let name = written.unwrap_or_else(|| Template::literal("default"));
    if let Some(fault) = name.fault(Template::resolve_name) {
        faults.add(key, fault);
    }
    name
}

/// A path of the file: from the file's own folder, or from the home directory after `~/`.
pub(super) fn within(folder: &Path, path: &Path) -> PathBuf {
    path.strip_prefix("~")
        .ok()
        .zip(std::env::home_dir())
        .map_or_else(|| folder.join(path), |(rest, home)| home.join(rest))
}
