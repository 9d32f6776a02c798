//! Settings from the command line and `SLUICE_*` variables, which win over the file's.

use strum::VariantNames;

use super::fault_list::FaultList;
use super::file::File;
use super::limits::LEAST_MEMORY;
use super::server::ServerKeys;
use super::{Address, Model, Nats, Protocol, Provider, Size, Template};
use crate::domain::{Mode, Name};

/// The key for a model that `--model` describes. It has no flag, which `ps` would show.
pub const KEY_VARIABLE: &str = "SLUICE_API_KEY";
/// Nor has this.
const LISTEN_TOKEN_VARIABLE: &str = "SLUICE_LISTEN_TOKEN";
/// The container's memory limit. The other half is for the program itself, and for its children.
pub const CONTAINER_MEMORY_VARIABLE: &str = "SLUICE_CONTAINER_MEMORY";

#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub namespace: Option<Name>,
    pub agent: Option<Name>,
    pub listen: Option<Address>,
    pub admin: Option<Address>,
    pub nats: Option<String>,
    pub sampling: Option<Mode>,
    pub protocol: Option<Protocol>,
    pub max_tokens: Option<u32>,
    pub max_per_call: Option<u32>,
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub server: Option<Name>,
    pub upstream: Option<String>,
    pub command: Vec<String>,
}

impl Flags {
    pub(super) fn apply(&self, file: &mut File, faults: &mut FaultList) {
        file.namespace = self.namespace.as_deref().map(Template::literal).or(file.namespace.take());
        file.agent = self.agent.as_deref().map(Template::literal).or(file.agent.take());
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
        if let Err(fault) = self.apply_model(file) {
            faults.add("--model", fault);
        }
        if let Err(fault) = self.apply_server(file) {
            faults.add("--server", fault);
        }
    }

    fn apply_model(&self, file: &mut File) -> Result<(), String> {
        let Some(spec) = self.model.as_deref().map(str::trim) else {
            return self.base_url.as_ref().map_or(Ok(()), |_| Err("is needed with --base-url".into()));
        };
        let name = match file.models.get_key_value(spec) {
            Some(_) if self.base_url.is_some() => {
                return Err("names a model of the file, so --base-url cannot apply".into());
            }
            Some((name, _)) => name.clone(),
            None => {
                let (name, model) = self.described_model(spec)?;
                file.models.insert(name.clone(), model);
                name
            }
        };
        file.defaults.models = Some(vec![name]);
        Ok(())
    }

    fn described_model(&self, spec: &str) -> Result<(Name, Model), String> {
        let (provider, id) = spec.split_once('/').map_or((spec, None), |(provider, id)| (provider, Some(id)));
        let provider = provider.parse().ok().filter(|provider| {
            id.is_some() || *provider == Provider::Echo || Provider::ask_kind(*provider).is_some()
        });
        let provider = provider.ok_or_else(|| {
            let providers = Provider::VARIANTS.join(", ");
            format!(
                "{spec:?} is not PROVIDER/MODEL, such as openai/gpt-4o-mini; the providers are {providers}"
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
        if keys.url.is_none() && keys.command.is_none() {
            return Ok(());
        }
        let name = self.server.clone().unwrap_or_else(|| Name::nearest("default"));
        match file.servers.insert(name.clone(), keys) {
            Some(_) => Err(format!("the file has a server named `{name}` already; choose another name")),
            None => Ok(()),
        }
    }
}
