//! Where the console listens, and who may use it.

use std::net::SocketAddr;

use http::HeaderName;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fault_list::FaultList;
use super::{Address, Template};
use crate::domain::Name;

const MIN_TOKEN_LENGTH: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Console {
    /// Default: 127.0.0.1:8643.
    listen: Option<Address>,
    /// The address that people open, for links. Default: that of `listen`.
    pub url: Option<Template>,
    /// By the name that the audit record shows. With none, a token is made and a login link printed.
    pub users: IndexMap<Name, ConsoleUser>,
    /// Trust an authenticating proxy to say who is calling. Default: off.
    pub identity: Option<Identity>,
    /// A Slack-compatible URL that is told when a request waits.
    pub webhook: Option<Template>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct ConsoleUser {
    /// A secret of at least 16 characters, as ${VAR}.
    pub token: Option<Template>,
    /// What the identity header says for this user.
    pub identity: Option<String>,
    /// viewer sees no prompts; approver also decides and grants; admin also sets modes and stops.
    pub role: ConsoleRole,
    /// The only namespaces that this user sees and acts on. Default: all.
    pub namespaces: Option<Vec<Name>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Identity {
    /// The header in which the proxy names the person, such as X-Forwarded-Email.
    pub header: String,
    /// A secret that the proxy sends as Sluice-Proxy-Token, so that nobody else can name a person.
    pub token: Template,
    /// The role of a person who is not under `users`. Default: no access.
    pub role: Option<ConsoleRole>,
}

/// Each may do all that those before it may.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ConsoleRole {
    Viewer,
    Approver,
    Admin,
}

impl Console {
    pub fn listen(&self) -> SocketAddr {
        self.listen.map_or(([127, 0, 0, 1], 8643).into(), |address| address.0)
    }

    /// A running process can neither open a console, nor close or move one. Says whether `new` tried.
    pub(super) fn keep_fixed_keys(new: &mut Option<Self>, running: Option<&Self>) -> bool {
        let differs = new.as_ref().map(Self::listen) != running.map(Self::listen);
        *new = running
            .map(|running| Self { listen: running.listen, ..new.take().unwrap_or_else(|| running.clone()) });
        differs
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &Template> {
        let of_users = self.users.values().flat_map(|user| &user.token);
        of_users.chain(self.identity.iter().map(|identity| &identity.token)).chain(&self.webhook)
    }

    pub(super) fn check(&self, faults: &mut FaultList) {
        for (key, url) in [("console.url", &self.url), ("console.webhook", &self.webhook)] {
            if let Some(fault) = url.as_ref().and_then(|url| url.fault(Template::resolve_url)) {
                faults.add(key, fault);
            }
        }
        if let Some(identity) = &self.identity {
            if identity.header.parse::<HeaderName>().is_err() {
                faults.add("console.identity.header", "is not the name of a header");
            }
            if let Some(fault) = identity.token.fault(resolve_token) {
                faults.add("console.identity.token", fault);
            }
        }
        for (name, user) in &self.users {
            let key = format!("console.users.{name}");
            if let Some(fault) = user.token.as_ref().and_then(|token| token.fault(resolve_token)) {
                faults.add(&format!("{key}.token"), fault);
            }
            if user.identity.is_some() && !faults.was_written("console.identity") {
                faults.add(&format!("{key}.identity"), "needs `console.identity`");
            } else if user.identity.is_none() && !faults.was_written(&format!("{key}.token")) {
                faults.add(&key, "needs a `token` or an `identity`");
            }
        }
    }
}

/// Without the line end that a value pasted from a file may have.
pub fn resolve_token(token: &Template) -> anyhow::Result<String> {
    let token = token.resolve()?.trim().to_owned();
    anyhow::ensure!(
        token.len() >= MIN_TOKEN_LENGTH && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "needs {MIN_TOKEN_LENGTH} or more ASCII characters and no space; make one with `openssl rand -hex 16`"
    );
    Ok(token)
}
