use std::path::{Path, PathBuf};

use anyhow::anyhow;
use async_nats::ServerAddr;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Template;
use super::fault_list::FaultList;
use super::values::within;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Nats {
    /// nats:// or tls://; several are separated by commas.
    pub url: Template,
    pub user: Option<Template>,
    pub password: Option<Template>,
    /// A NATS credentials file: a JWT and its seed.
    pub creds_file: Option<PathBuf>,
    /// A file that holds a token. It is read at each connection.
    pub token_file: Option<PathBuf>,
    /// PEM certificates to trust. Setting this requires TLS.
    pub ca_file: Option<PathBuf>,
    /// A PEM client certificate, with `keyFile`.
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// Copies of the keeper's streams. Default: 3 in a cluster, and otherwise 1.
    #[schemars(range(min = 1, max = 5))]
    pub replicas: Option<u32>,
}

impl Nats {
    pub(super) fn at(url: Template) -> Self {
        Self {
            url,
            user: None,
            password: None,
            creds_file: None,
            token_file: None,
            ca_file: None,
            cert_file: None,
            key_file: None,
            replicas: None,
        }
    }

    pub fn addresses(&self) -> anyhow::Result<Vec<ServerAddr>> {
        addresses(&self.url)
    }

    /// What only the holder of this login knows. It is empty for a broker that asks for none.
    pub fn login_secret(&self) -> Vec<u8> {
        let files = [&self.creds_file, &self.key_file, &self.token_file];
        let in_file = || std::fs::read(files.into_iter().flatten().next()?).ok();
        let in_url = || {
            let addresses = self.addresses().ok()?;
            addresses.iter().find_map(|address| address.password().or(address.username())).map(Vec::from)
        };
        let password = self.password.as_ref().and_then(|password| password.resolve().ok());
        password.map(Vec::from).or_else(in_file).or_else(in_url).unwrap_or_default()
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &Template> {
        self.user.iter().chain(&self.password).chain([&self.url])
    }

    pub(super) fn resolve(mut self, folder: &Path, faults: &mut FaultList) -> Self {
        if let Some(fault) = self.url.fault(addresses) {
            faults.add("nats.url", fault);
        }
        if self.user.is_some() != self.password.is_some() {
            faults.add("nats", "`user` and `password` go together");
        }
        if self.cert_file.is_some() != self.key_file.is_some() {
            faults.add("nats", "`certFile` and `keyFile` go together");
        }
        if [self.user.is_some(), self.creds_file.is_some(), self.token_file.is_some()]
            .iter()
            .filter(|set| **set)
            .count()
            > 1
        {
            faults.add("nats", "set only one of `user`, `credsFile` and `tokenFile`");
        }
        let files = [
            &mut self.creds_file,
            &mut self.token_file,
            &mut self.ca_file,
            &mut self.cert_file,
            &mut self.key_file,
        ];
        files.into_iter().flatten().for_each(|path| *path = within(folder, path));
        self
    }
}

fn addresses(urls: &Template) -> anyhow::Result<Vec<ServerAddr>> {
    // The parser's own error would quote the URL, password and all.
    let parse =
        |url: &str| url.trim().parse().map_err(|_| anyhow!("is not a URL such as nats://127.0.0.1:4222"));
    urls.resolve()?.split(',').map(parse).collect()
}
