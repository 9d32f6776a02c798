//! Settings from the command line and `SLUICE_*` variables, which win over the file's.

use std::sync::Arc;

use strum::VariantNames;

use super::direct::DirectKey;
use super::fault_list::FaultList;
use super::file::File;
use super::limits::LEAST_MEMORY;
use super::server::ServerKeys;
use super::{Address, Config, Endpoint, Model, Nats, Protocol, Provider, Size, Template};
use crate::domain::{Mode, ModelKind, Name, Scope};

/// The key for a model that `--model` describes. It has no flag, which `ps` would show.
pub const KEY_VARIABLE: &str = "SLUICE_API_KEY";
/// Nor has this.
const LISTEN_TOKEN_VARIABLE: &str = "SLUICE_LISTEN_TOKEN";
/// The container's memory limit. The other half is for the program itself, and for its children.
pub const CONTAINER_MEMORY_VARIABLE: &str = "SLUICE_CONTAINER_MEMORY";

#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub namespace: Option<Name>,
    /// A name, with or without its namespace.
    pub agent: Option<String>,
    pub listen: Option<Address>,
    pub admin: Option<Address>,
    pub nats: Option<String>,
    pub sampling: Option<Mode>,
    pub protocol: Option<Protocol>,
    pub max_tokens: Option<u32>,
    pub max_per_call: Option<u32>,
    pub model: Option<String>,
    pub embedding_model: Option<String>,
    pub base_url: Option<String>,
    pub direct: bool,
    pub server: Option<Name>,
    pub upstream: Option<String>,
    pub command: Vec<String>,
    /// Headers for `upstream`, each with the variable that holds its value.
    pub header_env: Vec<(String, String)>,
    /// The variable that holds a bearer token for `upstream`.
    pub bearer_env: Option<String>,
    /// Variables that `command` inherits, although Sluice takes them for secrets of its own.
    pub keep_env: Vec<String>,
    /// Whether `command` inherits the credentials of providers.
    pub keep_keys: bool,
}

impl Flags {
    /// The variables that these flags name.
    pub fn variables(&self) -> impl Iterator<Item = &String> {
        self.header_env.iter().map(|(_, variable)| variable).chain(&self.bearer_env).chain(&self.keep_env)
    }

    /// Hands variables to the server that the flags add. It comes last, since the models decide which
    /// variables are credentials.
    pub(super) fn apply_variables(&self, config: &mut Config, faults: &mut FaultList) {
        if self.variables().next().is_none() && !self.keep_keys {
            return;
        }
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let is_kept =
            |name: &String| self.keep_env.contains(name) || self.keep_keys && config.is_credential(name);
        let kept: Vec<_> = names.filter(is_kept).collect();
        match config.servers.get_mut(&self.server_name()).map(|server| &mut Arc::make_mut(server).endpoint) {
            Some(Endpoint::Command(command)) => {
                command.env.extend(kept.iter().map(|name| (name.clone(), Template::variable(name))));
            }
            Some(Endpoint::Remote(remote)) => {
                for (header, variable) in &self.header_env {
                    // As Codex does, so that a key can be optional.
                    if std::env::var(variable).is_ok_and(|value| !value.trim().is_empty()) {
                        remote.headers.insert(header.clone(), Template::variable(variable));
                    }
                }
                match self.bearer_env.as_ref().map(|variable| format!("Bearer ${{{variable}}}").parse()) {
                    Some(Ok(value)) => drop(remote.headers.insert("Authorization".into(), value)),
                    Some(Err(fault)) => faults.add("--bearer-env", fault),
                    None => {}
                }
            }
            Some(Endpoint::DoorOnly) | None => {}
        }
    }

    fn server_name(&self) -> Name {
        self.server.clone().unwrap_or_else(|| Name::nearest("default"))
    }

    pub(super) fn apply(&self, file: &mut File, faults: &mut FaultList) {
        let own = Scope { namespace: self.namespace.clone(), ..Scope::default() };
        let own = own
            .with_agent(self.agent.as_deref().unwrap_or("*"))
            .map_err(|fault| faults.add("--agent", fault));
        let Scope { namespace, agent, .. } = own.unwrap_or_default();
        file.namespace = namespace.as_deref().map(Template::literal).or(file.namespace.take());
        file.agent = agent.as_deref().map(Template::literal).or(file.agent.take());
        file.listen = self.listen.or(file.listen);
        file.admin = self.admin.or(file.admin);
        if std::env::var_os(LISTEN_TOKEN_VARIABLE).is_some() {
            file.listen_token = Some(Template::variable(LISTEN_TOKEN_VARIABLE));
        }
        match std::env::var(CONTAINER_MEMORY_VARIABLE)
            .ok()
            .filter(|_| !faults.was_written("limits.memory"))
            .map(|size| size.parse())
        {
            Some(Ok(Size(bytes))) => file.limits.memory = Size((bytes / 2).max(LEAST_MEMORY)),
            Some(Err(fault)) => faults.add(CONTAINER_MEMORY_VARIABLE, fault),
            None => {}
        }
        let defaults = &mut file.defaults;
        defaults.sampling = self.sampling.or(defaults.sampling);
        defaults.protocol = self.protocol.or(defaults.protocol);
        defaults.max_tokens = self.max_tokens.or(defaults.max_tokens);
        defaults.max_per_call = self.max_per_call.or(defaults.max_per_call);
        if let Some(url) = self.nats.as_ref().map(Template::literal) {
            file.nats.get_or_insert_with(|| Nats::at(url.clone())).url = url.clone();
        }
        self.apply_models(file, faults);
        if let Err(fault) = self.apply_server(file) {
            faults.add("--server", fault);
        }
    }

    fn apply_models(&self, file: &mut File, faults: &mut FaultList) {
        let given = [
            ("--model", &self.model, ModelKind::Completion),
            ("--embedding-model", &self.embedding_model, ModelKind::Embedding),
        ];
        if self.base_url.is_some() && given.iter().all(|(_, spec, _)| spec.is_none()) {
            faults.add("--model", "is needed with --base-url");
        }
        let apply = |(flag, spec, kind): (&str, &Option<String>, _)| {
            self.apply_model(spec.as_deref()?.trim(), kind, file)
                .map_err(|fault| faults.add(flag, fault))
                .ok()
        };
        let names: Vec<_> = given.into_iter().filter_map(apply).collect();
        if !names.is_empty() {
            file.defaults.models = Some(names);
        }
    }

    fn apply_model(&self, spec: &str, kind: ModelKind, file: &mut File) -> Result<Name, String> {
        match file.models.get_key_value(spec).filter(|(_, model)| model.kind == kind) {
            Some(_) if self.base_url.is_some() => {
                Err("names a model of the file, so --base-url cannot apply".into())
            }
            Some((name, _)) => Ok(name.clone()),
            None => {
                let (name, model) = self.described_model(spec)?;
                if file.models.get(&name).is_some_and(|other| other.kind != kind) {
                    return Err(format!("`{name}` is the name of a model of another kind"));
                }
                file.models.insert(name.clone(), Model { kind, ..model });
                Ok(name)
            }
        }
    }

    fn described_model(&self, spec: &str) -> Result<(Name, Model), String> {
        let (provider, id) = spec.split_once('/').map_or((spec, None), |(provider, id)| (provider, Some(id)));
        let provider = provider.parse().ok().filter(|provider| {
            id.is_some() || *provider == Provider::Echo || Provider::ask_kind(*provider).is_some()
        });
        let provider = provider.ok_or_else(|| {
            let providers = Provider::VARIANTS.join(", ");
            format!(
                "{spec:?} is not PROVIDER/MODEL, such as openai/gpt-6-luna; the providers are {providers}"
            )
        })?;
        let model = Model {
            model: id.map(String::from),
            base_url: self.base_url.as_ref().map(Template::literal),
            api_key: std::env::var_os(KEY_VARIABLE)
                .filter(|key| !key.is_empty())
                .map(|_| Template::variable(KEY_VARIABLE)),
            ..Model::new(provider)
        };
        Ok((Name::nearest(id.unwrap_or(&provider.to_string())), model))
    }

    fn apply_server(&self, file: &mut File) -> Result<(), String> {
        let mut keys = ServerKeys::default();
        keys.url = self.upstream.as_ref().map(Template::literal);
        keys.command = self.command.first().map(Template::literal);
        keys.args = self.command.iter().skip(1).map(Template::literal).collect();
        keys.direct = DirectKey::Switch(self.direct);
        if keys.url.is_none() && keys.command.is_none() {
            // A server with a URL needs a token, which only the file can give it.
            let children = file.servers.values_mut().filter(|keys| self.direct && keys.command.is_some());
            children
                .filter(|keys| keys.direct.resolve().is_none())
                .for_each(|keys| keys.direct = DirectKey::Switch(true));
            return Ok(());
        }
        let name = self.server_name();
        match file.servers.insert(name.clone(), keys) {
            Some(_) => Err(format!("the file has a server named `{name}` already; choose another name")),
            None => Ok(()),
        }
    }
}
