//! The settings of the direct door.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Template;
use super::values::within;

const MIN_TOKEN_LENGTH: usize = 16;

/// The server may use the direct door.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Direct {
    /// The server's bearer token. A `command` needs none, since each process is given its own.
    pub token: Option<Template>,
    /// Admits requests while no call is open. A budget must match the server. Default: false.
    pub background: bool,
}

impl Direct {
    pub fn resolve_token(&self) -> anyhow::Result<Option<String>> {
        let Some(token) = &self.token else { return Ok(None) };
        let token = token.resolve().context("direct.token")?.trim().to_owned();
        ensure!(
            token.len() >= MIN_TOKEN_LENGTH,
            "direct.token must have at least {MIN_TOKEN_LENGTH} characters"
        );
        Ok(Some(token))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum DirectKey {
    Switch(bool),
    With(Direct),
}

impl Default for DirectKey {
    fn default() -> Self {
        Self::Switch(false)
    }
}

impl DirectKey {
    pub(super) fn resolve(&self) -> Option<Direct> {
        match self {
            Self::Switch(is_on) => is_on.then(Direct::default),
            Self::With(direct) => Some(direct.clone()),
        }
    }
}

/// Both files are PEM, and are read again when they change.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Tls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

impl Tls {
    pub(super) fn resolve(self, folder: &Path) -> Self {
        Self { cert_file: within(folder, &self.cert_file), key_file: within(folder, &self.key_file) }
    }
}
