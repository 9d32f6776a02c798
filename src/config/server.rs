//! How to reach an MCP server. The keys are those of an agent's `mcpServers` file.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::declared::Declared;
use super::direct::{Direct, DirectKey};
use super::fault_list::FaultList;
use super::rules::RuleKeys;
use super::values::within;
use super::{OAuth, Rules, Template, UserSource};
use crate::domain::Name;

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub name: Name,
    pub endpoint: Endpoint,
    pub rules: Rules,
    pub direct: Option<Direct>,
    /// Where calls to it name their end user.
    pub user: Option<UserSource>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Endpoint {
    Remote(Remote),
    Command(Command),
    /// No proxy relays it. It is known only to `sluice serve direct`.
    DoorOnly,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub url: Template,
    pub headers: IndexMap<String, Template>,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub oauth: Option<Box<OAuth>>,
    /// False for the server of `--upstream`, whose name means nothing to another command.
    pub is_in_file: bool,
}

impl Remote {
    /// Whether `headers` or `tokenFile` gives it a token, which leaves nothing for OAuth to do.
    pub fn has_own_token(&self) -> bool {
        self.token_file.is_some() || has_authorization(&self.headers)
    }

    fn secrets(&self) -> impl Iterator<Item = &Template> {
        self.headers.values().chain([&self.url]).chain(self.oauth.iter().flat_map(|oauth| oauth.secrets()))
    }
}

fn has_authorization(headers: &IndexMap<String, Template>) -> bool {
    headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
}

#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub program: Template,
    pub args: Vec<Template>,
    pub env: IndexMap<String, Template>,
    pub cwd: Option<PathBuf>,
}

impl Server {
    /// Whether it may call a model at the direct door with no call open.
    pub fn has_background(&self) -> bool {
        self.direct.as_ref().is_some_and(|direct| direct.background)
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &Template> {
        let of_endpoint: Vec<_> = match &self.endpoint {
            Endpoint::Remote(remote) => remote.secrets().collect(),
            Endpoint::Command(command) => command.env.values().chain(&command.args).collect(),
            Endpoint::DoorOnly => Vec::new(),
        };
        of_endpoint.into_iter().chain(self.direct.iter().flat_map(|direct| &direct.token))
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(super) struct ServerKeys {
    /// The server's Streamable HTTP endpoint.
    pub(super) url: Option<Template>,
    /// Headers for every request to `url`. They replace the agent's of the same name.
    headers: IndexMap<String, Template>,
    /// A file that holds a bearer token for `url`. It is read again when it changes.
    token_file: Option<PathBuf>,
    /// PEM certificates to trust for `url`, in place of the system's.
    ca_file: Option<PathBuf>,
    /// The OAuth client for `url`. Most servers need none: `sluice login` registers one.
    oauth: Option<OAuth>,
    /// The program of a stdio server.
    pub(super) command: Option<Template>,
    /// The arguments of `command`.
    pub(super) args: Vec<Template>,
    /// Variables for `command`, which also inherits all of Sluice's but its secrets.
    env: IndexMap<String, Template>,
    /// The folder in which `command` runs. Default: Sluice's own.
    cwd: Option<PathBuf>,
    /// Accepted so that an entry can be pasted from an agent's file. `url` or `command` decides.
    #[serde(rename = "type")]
    transport: Option<String>,
    /// Lets the server call the providers' APIs at Sluice: true, or {token: ..., background: ...}.
    /// Default: false.
    pub(super) direct: DirectKey,
    #[serde(flatten)]
    rules: RuleKeys,
}

impl ServerKeys {
    pub(super) fn resolve(
        &self,
        name: &Name,
        defaults: &RuleKeys,
        declared: &Declared<'_>,
        folder: &Path,
        faults: &mut FaultList,
    ) -> Option<Server> {
        let key = format!("servers.{name}");
        let rules = self.rules.resolve(&key, defaults, declared, faults);
        let direct = self.direct.resolve();
        let is_door_only = direct.as_ref().is_some_and(|direct| direct.background && direct.token.is_some())
            && !["url", "command"].iter().any(|name| faults.was_written(&format!("{key}.{name}")));
        let endpoint = if is_door_only { Endpoint::DoorOnly } else { self.endpoint(&key, folder, faults)? };
        if self.url.is_some() && direct.as_ref().is_some_and(|direct| direct.token.is_none()) {
            faults.add(
                &format!("{key}.direct"),
                "a server with `url` needs a token, as in {token: \"${DOCS_TOKEN}\"}",
            );
        }
        Some(Server { name: name.clone(), endpoint, rules, direct, user: None })
    }

    fn endpoint(&self, key: &str, folder: &Path, faults: &mut FaultList) -> Option<Endpoint> {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| within(folder, path));
        let written = |faults: &FaultList, name: &str| faults.was_written(&format!("{key}.{name}"));
        if self.transport.as_ref().is_some_and(|transport| transport.eq_ignore_ascii_case("sse")) {
            faults.add(
                &format!("{key}.type"),
                "the old HTTP+SSE transport is not supported; use the server's Streamable HTTP URL",
            );
        }
        let (endpoint, foreign) = match (&self.url, &self.command) {
            (Some(url), None) => {
                if let Some(fault) = url.fault(Template::resolve_url) {
                    faults.add(&format!("{key}.url"), fault);
                }
                if self.token_file.is_some() && has_authorization(&self.headers) {
                    faults.add(&format!("{key}.tokenFile"), "cannot be used with an Authorization header");
                }
                let remote = Remote {
                    url: url.clone(),
                    headers: self.headers.clone(),
                    token_file: path(&self.token_file),
                    ca_file: path(&self.ca_file),
                    oauth: self.oauth.clone().map(Box::new),
                    is_in_file: written(faults, "url"),
                };
                if let Some(oauth) = &self.oauth {
                    let key = format!("{key}.oauth");
                    oauth.check(&key, faults);
                    if remote.has_own_token() {
                        faults.add(&key, "cannot be used with `tokenFile` or an Authorization header");
                    }
                }
                (Endpoint::Remote(remote), (&["args", "env", "cwd"][..], "command"))
            }
            (None, Some(program)) => {
                let (args, env) = (self.args.clone(), self.env.clone());
                let command = Command { program: program.clone(), args, env, cwd: path(&self.cwd) };
                (Endpoint::Command(command), (&["headers", "tokenFile", "caFile", "oauth"][..], "url"))
            }
            (None, None) if written(faults, "url") || written(faults, "command") => return None,
            _ => {
                faults.add(key, "needs either `url` or `command`, and not both");
                return None;
            }
        };
        let (names, owner) = foreign;
        for name in names {
            if written(faults, name) {
                faults.add(&format!("{key}.{name}"), format!("is only for a server with `{owner}`"));
            }
        }
        Some(endpoint)
    }
}
