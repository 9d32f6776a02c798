//! The file as it is written. Doc comments here are the descriptions in its JSON Schema.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;

use super::agents::{Access, Agents};
use super::conform::Conform;
use super::declared::Declared;
use super::digest::digest;
use super::fault_list::FaultList;
use super::rules::RuleKeys;
use super::screen::ScreenKeys;
use super::server::ServerKeys;
use super::user::UserKeys;
use super::values::{Address, within};
use super::{
    Bounds, Budget, Callout, Config, Console, Hook, Injector, Limits, ListenToken, Model, Nats, Provider,
    Retention, Server, Template, Tls, yaml,
};
use crate::domain::Name;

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
    /// Where the agent's calls name the end user whom they are for. Default: nowhere.
    user: Option<UserKeys>,
    /// Where the proxy serves MCP, at /mcp/<server>. Default: 127.0.0.1:8642.
    pub(super) listen: Option<Address>,
    /// A secret. With it, MCP is served only at /<token>/mcp/<server>. Or set SLUICE_LISTEN_TOKEN.
    pub(super) listen_token: Option<Template>,
    /// Where the direct door is served alone, for servers on other hosts. Default: nowhere for a proxy, and
    /// 127.0.0.1:8644 for `sluice serve direct`.
    direct_listen: Option<Address>,
    /// A certificate, with which `directListen` serves HTTPS.
    direct_tls: Option<Tls>,
    /// Names besides loopback's by which agents and browser pages may reach the proxy.
    allowed_hosts: Vec<String>,
    /// Where the proxy serves /metrics, /healthz and /readyz. Default: 127.0.0.1:9642.
    pub(super) admin: Option<Address>,
    /// Where the keeper's SQLite file is, without a broker. Default: the user's state directory.
    state_dir: Option<PathBuf>,
    /// The broker. Without one, workers run inside the proxy.
    pub(super) nats: Option<Nats>,
    pub(super) limits: Limits,
    /// Rules for every server. A server can set any of them for itself.
    pub(super) defaults: RuleKeys,
    /// The MCP servers, by name.
    pub(super) servers: IndexMap<Name, ServerKeys>,
    /// The models that may answer, by name.
    pub(super) models: IndexMap<Name, Model>,
    /// By namespace/agent, or by a pattern such as sales/*. When this is present, an agent gets only the servers listed for it.
    agents: Option<IndexMap<String, Access>>,
    /// Limits on what servers may use. A request must fit in every one that matches it.
    #[schemars(with = "Vec<Budget>")]
    budgets: Vec<Option<Budget>>,
    /// Cedar policies for `call_model`. Without a file, every request is permitted.
    policy_file: Option<PathBuf>,
    retention: Retention,
    /// What the `screen` approver looks for. It needs no settings.
    screen: ScreenKeys,
    /// HTTP endpoints that can be named as approvers or reviewers.
    hooks: IndexMap<Name, Hook>,
    /// The web page and API where people review requests. `console: {}` is enough.
    console: Option<Console>,
    callout: Option<Callout>,
    injector: Option<Injector>,
    #[serde(skip)]
    written: serde_json::Value,
}

/// The JSON Schema that editors complete from, and that a file is held to.
pub fn schema() -> serde_json::Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<File>().to_value()
}

impl File {
    /// The values that have no fault of their own; `None` if the text is not YAML.
    pub(super) fn read(source: &str, faults: &mut FaultList) -> Option<Self> {
        let source = source.trim_start_matches('\u{feff}');
        if source.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#')) {
            return Some(Self::default());
        }
        let tree = yaml::parse(source).map_err(|error| {
            faults.add_at(error.location().map(|at| at.line()), yaml::explain(&error, source))
        });
        let schema = schema();
        let clean = Conform { source, root: &schema, faults }.value("", &tree.ok()?, &schema)?;
        let file = Self::deserialize(&clean).map_err(|error| faults.add("", error)).ok()?;
        Some(Self { written: clean, ..file })
    }

    pub(super) fn resolve(mut self, folder: &Path, faults: &mut FaultList) -> Config {
        for provider in Provider::BUILT_IN {
            self.models
                .entry(Name::nearest(&provider.to_string()))
                .or_insert_with(|| Model { accepts: Vec::new(), ..Model::new(provider) });
        }
        for (name, model) in &mut self.models {
            model.resolve_paths(folder);
            model.check(&format!("models.{name}"), self.nats.is_some(), faults);
        }
        self.hooks.iter_mut().for_each(|(name, hook)| hook.resolve(name, folder, faults));
        let declared = Declared {
            models: &self.models,
            hooks: self.hooks.keys().map(|name| &**name).collect(),
            has_nats: self.nats.is_some(),
            has_console: self.console.is_some(),
        };
        self.defaults.check("defaults", &self.defaults, &declared, faults);
        for (index, budget) in self.budgets.iter().enumerate() {
            budget.iter().for_each(|budget| budget.check(&self.budgets[..index], &declared, faults));
        }
        let server_names: Vec<_> = self.servers.keys().map(|name| &**name).collect();
        let agents = self.agents.map(|written| Agents::new(written, &server_names, &declared, faults));
        self.console.iter().for_each(|console| console.check(faults));
        self.limits.check(faults);
        if let Some(fault) = self.listen_token.as_ref().and_then(|token| token.fault(ListenToken::resolve)) {
            faults.add("listenToken", fault);
        }
        if self.direct_tls.is_some() && self.direct_listen.is_none() {
            faults.add("directTls", "needs `directListen`, since only that port serves TLS");
        }
        let user = self.user.and_then(|keys| keys.resolve(faults));
        let server = |(name, keys): (&Name, &ServerKeys)| {
            let server = keys.resolve(name, &self.defaults, &declared, folder, faults)?;
            Some((name.clone(), Arc::new(Server { user: user.clone(), ..server })))
        };
        let servers = self.servers.iter().filter_map(server).collect();
        // Their faults have been reported, where they matter.
        let defaults = Bounds::from(&RuleKeys::default().resolve(
            "",
            &self.defaults,
            &declared,
            &mut FaultList::default(),
        ));
        let section =
            |keys: &[&str]| digest(keys.iter().map(|key| self.written[key].to_string()).collect::<String>());
        let mut digests = ["agents", "budgets", "models", "retention"]
            .map(|key| (key.to_owned(), section(&[key])))
            .to_vec();
        digests.push(("servers".into(), section(&["servers", "defaults"])));
        Config {
            path: None,
            digests: digests.into_iter().collect(),
            // A file without servers is that of a keeper whose sidecars each bring their own.
            unlisted_servers: if self.servers.is_empty() {
                defaults.written_in(&self.defaults)
            } else {
                defaults
            },
            screen: self.screen.resolve(&declared, faults),
            namespace: identity("namespace", self.namespace, faults),
            agent: identity("agent", self.agent, faults),
            listen: self.listen.map_or(([127, 0, 0, 1], 8642).into(), |address| address.0),
            listen_token: self.listen_token,
            direct_listen: self.direct_listen.map(|address| address.0),
            direct_tls: self.direct_tls.map(|tls| tls.resolve(folder)),
            allowed_hosts: self.allowed_hosts,
            admin: self.admin.map(|address| address.0),
            nats: self.nats.map(|nats| nats.resolve(folder, faults)),
            limits: self.limits,
            servers,
            models: self.models,
            state_dir: self.state_dir.map(|path| within(folder, &path)),
            agents,
            hooks: self.hooks,
            budgets: self.budgets.into_iter().flatten().collect(),
            policy_file: self.policy_file.map(|path| within(folder, &path)),
            retention: self.retention,
            console: self.console,
            callout: self.callout.map(|callout| callout.resolve(folder, faults)),
            injector: self.injector.map(|injector| injector.resolve(self.written, folder)),
        }
    }
}

fn identity(key: &str, written: Option<Template>, faults: &mut FaultList) -> Template {
    let name = written.unwrap_or_else(|| Template::literal("default"));
    if let Some(fault) = name.fault(Template::resolve_name) {
        faults.add(key, fault);
    }
    name
}
