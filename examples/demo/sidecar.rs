//! Runs Sluice in processes of its own, with its config and state in a temporary folder.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::Options;

/// Started under this name, the demo's program is Sluice.
pub(crate) const NAME: &str = "sluice";
const ANY_PORT: &str = "127.0.0.1:0";
const START_TIME: Duration = Duration::from_secs(20);

pub(crate) struct Sidecar {
    processes: Vec<Child>,
    /// The log line in which the proxy gives its addresses.
    ready: Value,
    folder: TempDir,
}

impl Sidecar {
    pub(crate) async fn start(options: &Options, config: &str) -> anyhow::Result<Self> {
        let folder = TempDir::new()?;
        std::fs::write(folder.path().join("sluice.yaml"), config)?;
        let mut processes = Vec::new();
        if options.nats.is_some() {
            let serve = launch(command(options, folder.path())?.arg("serve")).await;
            processes.push(serve.context("`sluice serve` did not start")?.0);
        }
        let proxy = launch(command(options, folder.path())?.args(["proxy", "--listen", ANY_PORT])).await;
        let (proxy, ready) = proxy.context("`sluice proxy` did not start")?;
        processes.push(proxy);
        Ok(Self { processes, ready, folder })
    }

    pub(crate) fn url(&self, server: &str) -> String {
        format!("http://{}/mcp/{server}", self.ready["listen"].as_str().unwrap_or_default())
    }

    pub(crate) async fn metrics(&self) -> anyhow::Result<String> {
        let url = format!("{}/metrics", self.ready["admin"].as_str().unwrap_or_default());
        Ok(loopback_client()?.get(url).send().await?.text().await?)
    }

    pub(crate) async fn stop(mut self) -> anyhow::Result<()> {
        for process in &mut self.processes {
            process.kill().await?;
        }
        Ok(self.folder.close()?)
    }
}

pub(crate) fn loopback_client() -> reqwest::Result<reqwest::Client> {
    sluice::net::tls::install_for_libraries();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build()
}

fn command(options: &Options, folder: &Path) -> std::io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    // The reader's own settings stay out of it, apart from a key for --model.
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("SLUICE_") && name != "SLUICE_API_KEY" {
            command.env_remove(name);
        }
    }
    command.arg0(NAME).current_dir(folder).env("HOME", folder).env("XDG_STATE_HOME", folder);
    command.envs([("SLUICE_CONFIG", "sluice.yaml"), ("SLUICE_ADMIN", ANY_PORT), ("SLUICE_LOG", "info")]);
    command.env("SLUICE_MODEL", &options.model);
    command.envs(options.base_url.iter().map(|url| ("SLUICE_BASE_URL", url)));
    command.envs(options.nats.iter().map(|url| ("SLUICE_NATS", url)));
    Ok(command)
}

/// Returns once the process has logged that it is ready, with that line.
async fn launch(command: &mut Command) -> anyhow::Result<(Child, Value)> {
    let mut process = command.stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut log = BufReader::new(process.stderr.take().context("no stderr")?).lines();
    let (deadline, mut written) = (tokio::time::Instant::now() + START_TIME, String::new());
    while let Ok(Ok(Some(line))) = tokio::time::timeout_at(deadline, log.next_line()).await {
        let entry: Value = serde_json::from_str(&line).unwrap_or_default();
        if entry["message"] == "ready" {
            tokio::spawn(async move { tokio::io::copy(&mut log.into_inner(), &mut tokio::io::sink()).await });
            return Ok((process, entry));
        }
        // A log entry repeats while the broker is down, so only the last is kept.
        if entry.is_object() {
            written.clear();
        }
        written.extend(["\n", &line]);
    }
    bail!("it wrote:{written}")
}
