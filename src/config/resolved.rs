//! The settings once they are checked, with defaults filled in and paths made whole.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use indexmap::IndexMap;

use super::agents::Agents;
use super::{
    Bounds, Budget, Callout, Console, Hook, Injector, Limits, Model, Nats, Retention, Screen, Server,
    Template, Tls,
};
use crate::domain::{ModelKind, Name};

/// Where a proxy serves its metrics and probes, unless `admin` says otherwise.
pub const DEFAULT_ADMIN_PORT: u16 = 9642;

#[derive(Debug, PartialEq)]
pub struct Config {
    /// The file's full path.
    pub path: Option<PathBuf>,
    /// Of the sections that the keeper enforces, as they were written.
    pub digests: BTreeMap<String, String>,
    pub namespace: Template,
    pub agent: Template,
    pub listen: SocketAddr,
    pub listen_token: Option<Template>,
    pub direct_listen: Option<SocketAddr>,
    pub direct_tls: Option<Tls>,
    pub allowed_hosts: Vec<String>,
    pub admin: Option<SocketAddr>,
    pub nats: Option<Nats>,
    pub limits: Limits,
    pub servers: IndexMap<Name, Arc<Server>>,
    pub(super) unlisted_servers: Bounds,
    pub models: IndexMap<Name, Model>,
    pub(super) state_dir: Option<PathBuf>,
    pub(super) agents: Option<Agents>,
    pub budgets: Vec<Budget>,
    pub policy_file: Option<PathBuf>,
    pub retention: Retention,
    pub screen: Screen,
    pub hooks: IndexMap<Name, Hook>,
    pub console: Option<Console>,
    pub callout: Option<Callout>,
    pub injector: Option<Injector>,
}

impl Config {
    pub fn state_dir(&self) -> anyhow::Result<PathBuf> {
        let of_user = || {
            let xdg = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
            Some(xdg.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("sluice"))
        };
        self.state_dir.clone().or_else(of_user).context("this user has no home directory; set `stateDir`")
    }

    /// Whether any server may call this model. A file without servers is for sidecars that bring their own.
    pub fn uses(&self, model: &Name) -> bool {
        self.servers.is_empty() || self.servers.values().any(|server| server.rules.uses(model))
    }

    pub fn kind_of(&self, model: &Name) -> ModelKind {
        self.models.get(model).map_or_default(|model| model.kind)
    }

    /// A `priceAs` that names nothing. It reads the catalogue, so only roles that price requests ask.
    pub fn check_prices(&self) -> anyhow::Result<()> {
        for (name, model) in &self.models {
            if let Some(entry) = model.price_as.as_ref().filter(|_| model.pricing().is_none()) {
                anyhow::bail!(
                    "models.{name}.priceAs: the catalogue has no {entry:?}; mend it, or set `price`"
                );
            }
        }
        Ok(())
    }
}
