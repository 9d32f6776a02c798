//! Settings from a file, flags and the environment, checked before anything starts.

mod agents;
mod budget;
mod callout;
mod conform;
mod console;
mod faults;
mod file;
mod flags;
mod hints;
mod injector;
mod limits;
mod live;
mod model;
mod nats;
mod rules;
mod screen;
mod server;
mod source;
mod template;
mod values;
mod variables;
mod warnings;
mod yaml;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use indexmap::IndexMap;

pub use agents::{Access, identity};
pub use budget::{Budget, Per, Window};
pub use callout::Callout;
pub use console::{Console, ConsoleRole, resolve_token};
pub use faults::Faults;
pub use file::schema;
pub use flags::{Flags, KEY_VARIABLE};
pub use injector::Injector;
pub use limits::{Limits, Retention};
pub use live::Live;
pub use model::*;
pub use nats::Nats;
pub use rules::{Allow, CONSOLE_APPROVER, Elicitation, Protocol, Rules, SCREEN_APPROVER, USER_APPROVER};
pub use screen::{BuiltInRule, Matcher, Screen, ScreenAction, ScreenRule};
pub use server::{Command, Endpoint, Remote, Server};
pub use source::Source;
pub use template::{Template, resolve_headers};
pub use values::{Address, Period, Size};

use self::file::File;
use crate::domain::Name;

/// Where a proxy serves its metrics and probes, unless `admin` says otherwise.
pub const DEFAULT_ADMIN_PORT: u16 = 9642;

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

    /// Whether any server names this approver, for prompts or for answers.
    pub fn names_approver(&self, approver: &str) -> bool {
        let mut named = self
            .servers
            .values()
            .flat_map(|server| server.rules.approvers.iter().chain(&server.rules.reviewers));
        named.any(|name| &**name == approver)
    }
}
