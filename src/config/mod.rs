//! Settings from a file, flags and the environment, checked before anything starts.

mod budget;
mod callout;
mod conform;
mod console;
mod faults;
mod file;
mod flags;
mod injector;
mod model;
mod nats;
mod rules;
mod screen;
mod server;
mod service_account;
mod template;
mod values;
mod yaml;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use indexmap::IndexMap;
use tokio::sync::watch;

pub use budget::{Budget, Per, Window};
pub use callout::Callout;
pub use console::{Console, ConsoleRole, resolve_token};
pub use faults::Faults;
pub use file::{Access, Limits, Retention, schema};
pub use flags::Flags;
pub use injector::Injector;
pub use model::*;
pub use nats::Nats;
pub use rules::{Allow, CONSOLE_APPROVER, Elicitation, Protocol, Rules, SCREEN_APPROVER, USER_APPROVER};
pub use screen::{BuiltInRule, Finds, Screen, ScreenAction, ScreenRule};
pub use server::{Command, Endpoint, Remote, Server};
pub use service_account::identity;
pub use template::{Template, resolve_headers};
pub use values::{Address, Period, Size};

use self::file::File;
use crate::sampling::{Name, Who};

#[derive(Debug, PartialEq)]
pub struct Config {
    pub namespace: Template,
    pub agent: Template,
    pub listen: SocketAddr,
    pub direct_listen: Option<SocketAddr>,
    pub allowed_hosts: Vec<String>,
    pub admin: Option<SocketAddr>,
    pub nats: Option<Nats>,
    pub limits: Limits,
    pub servers: IndexMap<Name, Arc<Server>>,
    pub models: IndexMap<Name, Model>,
    state_dir: Option<PathBuf>,
    agents: Option<IndexMap<String, Access>>,
    pub budgets: Vec<Budget>,
    pub policy_file: Option<PathBuf>,
    pub retention: Retention,
    pub screen: Screen,
    pub console: Option<Console>,
    pub callout: Option<Callout>,
    pub injector: Option<Injector>,
}

/// Where settings come from.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub file: Option<PathBuf>,
    pub flags: Flags,
}

impl Source {
    pub fn load(&self) -> Result<Config, Faults> {
        Config::parse(&self.text()?, self.file.as_deref(), &self.flags)
    }

    pub fn text(&self) -> Result<String, Faults> {
        let Some(path) = &self.file else { return Ok(String::new()) };
        let fault = |cause| Faults::in_file(Some(path)).with(cause);
        let text =
            std::fs::read_to_string(path).map_err(|error| fault(format!("cannot be read: {error}")))?;
        // As a failed export leaves it. Taken for settings, it would mean no budgets and no policy.
        if text.trim().is_empty() { Err(fault("is empty".into())) } else { Ok(text) }
    }
}

impl Config {
    /// Reports every fault in one go. Relative paths in `text` start from the folder of `path`.
    pub fn parse(text: &str, path: Option<&Path>, flags: &Flags) -> Result<Self, Faults> {
        let mut faults = Faults::in_file(path);
        let Some(mut file) = File::read(text, &mut faults) else { return Err(faults) };
        flags.apply(&mut file, &mut faults);
        let config = file.resolve(path.and_then(Path::parent).unwrap_or(Path::new("")), &mut faults);
        if faults.is_empty() {
            return Ok(config);
        }
        faults.rest = Some(config.into());
        Err(faults)
    }

    pub fn state_dir(&self) -> anyhow::Result<PathBuf> {
        let of_user = || {
            let xdg = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
            Some(xdg.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("sluice"))
        };
        self.state_dir.clone().or_else(of_user).context("this user has no home directory; set `stateDir`")
    }

    pub fn access(&self, namespace: &Name, agent: &Name) -> Option<&Access> {
        self.agents.as_ref()?.get(&format!("{namespace}/{agent}"))
    }

    /// Whether `agents` lets this agent use this server.
    pub fn allows(&self, who: &Who) -> bool {
        self.agents.is_none()
            || self
                .access(&who.namespace, &who.agent)
                .is_some_and(|access| access.servers.contains(&who.server))
    }

    /// Whether any server names this approver, for prompts or for answers.
    pub fn names_approver(&self, approver: &str) -> bool {
        let mut named = self
            .servers
            .values()
            .flat_map(|server| server.rules.approvers.iter().chain(&server.rules.reviewers));
        named.any(|name| &**name == approver)
    }

    /// Takes from `running` the keys that a running process cannot change, and names those that differed.
    pub fn keep_fixed_keys(&mut self, running: &Self) -> Vec<&'static str> {
        fn keep<T: Clone + PartialEq>(key: &'static str, new: &mut T, running: &T) -> Option<&'static str> {
            (std::mem::replace(new, running.clone()) != *running).then_some(key)
        }
        let differed = [
            keep("namespace", &mut self.namespace, &running.namespace),
            keep("agent", &mut self.agent, &running.agent),
            keep("listen", &mut self.listen, &running.listen),
            keep("directListen", &mut self.direct_listen, &running.direct_listen),
            keep("admin", &mut self.admin, &running.admin),
            keep("nats", &mut self.nats, &running.nats),
            keep("callout", &mut self.callout, &running.callout),
            keep("stateDir", &mut self.state_dir, &running.state_dir),
            keep("limits", &mut self.limits, &running.limits),
            Console::keep_fixed_keys(&mut self.console, running.console.as_ref()).then_some("console.listen"),
        ];
        differed.into_iter().flatten().collect()
    }

    /// The variables that may hold a key or a password, which no server's process may inherit.
    pub fn secret_variables(&self) -> HashSet<String> {
        let of_models = self.models.values().flat_map(Model::secrets);
        let of_servers = self.servers.values().flat_map(|server| server.secrets());
        let of_nats =
            self.nats.iter().flat_map(Nats::secrets).chain(self.callout.iter().flat_map(Callout::secrets));
        let of_console = self.console.iter().flat_map(Console::secrets);
        let named =
            of_models.chain(of_servers).chain(of_nats).chain(of_console).flat_map(Template::variables);
        named.chain(model::KEY_VARIABLES).map(String::from).collect()
    }
}

/// The settings in force.
#[derive(Clone)]
pub struct Live(watch::Receiver<Arc<Config>>);

impl Live {
    /// With the means to replace them.
    pub fn new(config: Config) -> (Self, watch::Sender<Arc<Config>>) {
        let (replace, current) = watch::channel(Arc::new(config));
        (Self(current), replace)
    }

    pub fn now(&self) -> Arc<Config> {
        self.0.borrow().clone()
    }
}
