//! What stands between the agent and the server.

use std::sync::Arc;

use ::sluice::store::{JetStream, Sqlite, Store};
use anyhow::Context;
use tempfile::TempDir;
use url::Url;

use super::machine;
use super::process::Process;
use super::sluice::Sluice;
use crate::options::Other;

#[derive(Clone)]
pub(crate) enum Variant {
    Direct,
    Nginx,
    Sluice,
    SluiceOverNats,
    /// With the console, and more servers.
    Full,
    FullOverNats,
    Other(Other),
    DirectStdio,
    HttpToStdio,
    StdioToHttp,
    StdioToStdio,
}

/// A variant that is running. Dropping it undoes all that starting it did.
pub(crate) struct Target {
    pub(super) variant: Variant,
    /// `None` if the agent speaks to `process` on stdio.
    pub(crate) url: Option<Url>,
    /// The proxy's, if there is one.
    pub(crate) pid: Option<u32>,
    pub(crate) process: Option<Process>,
    /// NATS and the worker.
    pub(super) backing: Vec<Process>,
    pub(super) more_sidecars: Vec<Process>,
    pub(super) nats_url: Option<String>,
    /// The cores on which a proxy that is not ours was running.
    pub(super) former_cores: Option<Vec<usize>>,
    pub(super) folder: TempDir,
}

impl Variant {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Direct => "direct",
            Self::Nginx => "nginx",
            Self::Sluice => "Sluice",
            Self::SluiceOverNats => "Sluice over NATS",
            Self::Full => "embedded",
            Self::FullOverNats => "over NATS",
            Self::Other(other) => &other.name,
            Self::DirectStdio => "direct stdio",
            Self::HttpToStdio => "HTTP to stdio",
            Self::StdioToHttp => "stdio to HTTP",
            Self::StdioToStdio => "stdio to stdio",
        }
    }
}

impl Target {
    pub(crate) fn url(&self) -> anyhow::Result<&Url> {
        self.url.as_ref().context("it has no URL")
    }

    pub(crate) fn url_of(&self, server: &str) -> anyhow::Result<Url> {
        Ok(self.url()?.join(server)?)
    }

    pub(crate) fn proxy_pids(&self) -> impl Iterator<Item = u32> {
        self.pid.into_iter().chain(self.more_sidecars.iter().map(Process::pid))
    }

    /// The output of one of the operator's commands, with this Sluice's config.
    pub(crate) async fn operate(&self, args: &[&str]) -> anyhow::Result<Vec<u8>> {
        Sluice::at(self.folder.path()).output(args).await
    }

    /// The same, by a file that has these keys and this policy in place of its own.
    pub(crate) async fn operate_with(
        &self,
        keys: &serde_json::Value,
        policy: &str,
        args: &[&str],
    ) -> anyhow::Result<Vec<u8>> {
        Sluice::at(self.folder.path())
            .with_other_file(keys.clone(), self.nats_url.as_deref(), policy)?
            .output(args)
            .await
    }

    /// Another connection to where this Sluice keeps its record.
    pub(crate) async fn store(&self) -> anyhow::Result<Arc<dyn Store>> {
        Ok(match &self.nats_url {
            Some(url) => Arc::new(JetStream::new(async_nats::connect(url).await?, None)),
            None => Arc::new(Sqlite::in_folder(&self.folder.path().join("state/sluice"))),
        })
    }

    /// The size of the keeper's log on JetStream.
    pub(crate) async fn stored_bytes(&self) -> anyhow::Result<u64> {
        let client = async_nats::connect(self.nats_url.as_ref().context("it has no broker")?).await?;
        Ok(async_nats::jetstream::new(client).get_stream("SLUICE_LOG").await?.cached_info().state.bytes)
    }

    /// The worker's, and then that of NATS.
    pub(crate) fn backing_pids(&self) -> impl Iterator<Item = u32> {
        self.backing.iter().map(Process::pid)
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if let Some((pid, cores)) = self.pid.zip(self.former_cores.as_ref()) {
            let _ = machine::pin(pid, cores);
        }
    }
}

impl AsRef<Variant> for Target {
    fn as_ref(&self) -> &Variant {
        &self.variant
    }
}

impl AsRef<Self> for Variant {
    fn as_ref(&self) -> &Self {
        self
    }
}
