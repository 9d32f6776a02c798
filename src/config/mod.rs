//! Settings from a file, flags and the environment, checked before anything starts.

mod conform;
mod faults;
mod file;
mod flags;
mod model;
mod nats;
mod rules;
mod server;
mod template;
mod values;
mod yaml;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use tokio::sync::watch;

pub use faults::Faults;
pub use file::{Limits, schema};
pub use flags::Flags;
pub use model::{Model, Provider};
pub use nats::Nats;
pub use rules::{Elicitation, Protocol, Rules, USER_APPROVER};
pub use server::{Command, Endpoint, Remote, Server};
pub use template::{Template, resolve_headers};
pub use values::{Address, Period, Size};

use self::file::File;
use crate::sampling::Name;

#[derive(Debug, PartialEq)]
pub struct Config {
    pub namespace: Template,
    pub agent: Template,
    pub listen: SocketAddr,
    pub allowed_hosts: Vec<String>,
    pub admin: Option<SocketAddr>,
    pub nats: Option<Nats>,
    pub limits: Limits,
    pub servers: IndexMap<Name, Arc<Server>>,
    pub models: IndexMap<Name, Model>,
}

/// Where settings come from.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub file: Option<PathBuf>,
    pub flags: Flags,
}

impl Source {
    pub fn load(&self) -> Result<Config, Faults> {
        let Some(path) = &self.file else { return Config::parse("", None, &self.flags) };
        let text = std::fs::read_to_string(path)
            .map_err(|error| Faults::in_file(Some(path)).with(format!("cannot be read: {error}")))?;
        Config::parse(&text, Some(path), &self.flags)
    }
}

impl Config {
    /// Reports every fault in one go. Relative paths in `text` start from the folder of `path`.
    pub fn parse(text: &str, path: Option<&Path>, flags: &Flags) -> Result<Self, Faults> {
        let mut faults = Faults::in_file(path);
        let Some(mut file) = File::read(text, &mut faults) else { return Err(faults) };
        flags.apply(&mut file, &mut faults);
        let config = file.resolve(path.and_then(Path::parent).unwrap_or(Path::new("")), &mut faults);
        if faults.is_empty() { Ok(config) } else { Err(faults) }
    }

    /// The variables that may hold a key or a password, which no server's process may inherit.
    pub fn secret_variables(&self) -> HashSet<String> {
        let of_models = self.models.values().flat_map(Model::secrets);
        let of_servers = self.servers.values().flat_map(|server| server.endpoint.secrets());
        let of_nats = self.nats.iter().flat_map(Nats::secrets);
        let named = of_models.chain(of_servers).chain(of_nats).flat_map(Template::variables);
        named.chain(model::KEY_VARIABLES).map(String::from).collect()
    }
}

/// The settings in force.
#[derive(Clone)]
pub struct Live(watch::Receiver<Arc<Config>>);

impl Live {
    pub fn fixed(config: Config) -> Self {
        Self(watch::channel(Arc::new(config)).1)
    }

    pub fn now(&self) -> Arc<Config> {
        self.0.borrow().clone()
    }
}
