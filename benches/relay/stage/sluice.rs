//! The real binary, as shipped: default log level, metrics on.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use serde_json::{Value, json};
use url::Url;

use super::process::{Process, tethered};
use crate::message::DIRECT_TOKEN;

const READY: &str = r#""message":"ready""#;
const ANY_PORT: &str = "127.0.0.1:0";

/// A config file, in the folder that is the home of every process which uses it.
pub(super) struct Sluice {
    home: PathBuf,
    file: PathBuf,
}

/// One server, and a budget that every request is charged to.
fn config(server: Value, nats: Option<&str>) -> Value {
    let mut config = json!({
        "defaults": {"sampling": "auto"},
        "servers": {"bench": server},
        "models": {"echo": {"provider": "echo", "price": {"input": 1, "output": 2}}},
        "budgets": [{"name": "all", "window": "month", "usd": 1_000_000}],
    });
    if let Some(url) = nats {
        config["nats"] = json!({"url": url});
    }
    config
}

impl Sluice {
    /// With no `upstream`, the server is a stdio child.
    pub(super) fn configure(home: &Path, upstream: Option<&Url>, nats: Option<&str>) -> anyhow::Result<Self> {
        let server = match upstream {
            Some(url) => json!({"url": url.as_str()}),
            None => json!({"command": std::env::current_exe()?, "args": ["stdio-upstream"]}),
        };
        Self::with(home, &config(server, nats))
    }

    /// With the console, and a server for each other way to an answer.
    pub(super) fn in_full(home: &Path, upstream: &Url, nats: Option<&str>) -> anyhow::Result<Self> {
        let url = upstream.as_str();
        let mut config = config(json!({"url": url}), nats);
        config["console"] = json!({"listen": ANY_PORT});
        let servers = &mut config["servers"];
        servers["held"] = json!({"url": url, "sampling": "approve"});
        servers["screened"] =
            json!({"url": url, "sampling": "approve", "approvers": ["screen"], "reviewers": ["screen"]});
        servers["direct"] =
            json!({"url": url, "direct": {"token": DIRECT_TOKEN}, "models": ["echo", "vectors"]});
        config["models"]["vectors"] =
            json!({"provider": "echo", "kind": "embedding", "price": {"input": 0, "output": 0}});
        for peer in ["agent", "envelope", "server"] {
            config["servers"][peer] = json!({"url": url, "models": [peer]});
            config["models"][peer] = json!({"provider": peer, "price": {"input": 0, "output": 0}});
        }
        Self::with(home, &config)
    }

    fn with(home: &Path, config: &Value) -> anyhow::Result<Self> {
        let sluice = Self::at(home);
        std::fs::write(&sluice.file, config.to_string())?;
        Ok(sluice)
    }

    pub(super) fn at(home: &Path) -> Self {
        Self { home: home.into(), file: home.join("sluice.yaml") }
    }

    pub(super) fn with_other_file(
        self,
        mut keys: Value,
        nats: Option<&str>,
        policy: &str,
    ) -> anyhow::Result<Self> {
        let file = self.home.join("other.yaml");
        keys["policyFile"] = "other.cedar".into();
        nats.inspect(|url| keys["nats"] = json!({"url": url}));
        std::fs::write(self.home.join("other.cedar"), policy)?;
        std::fs::write(&file, keys.to_string())?;
        Ok(Self { file, ..self })
    }

    pub(super) async fn proxy(&self, agent: &str) -> anyhow::Result<(Process, Url)> {
        let mut process =
            self.start(&["proxy", "--agent", agent, "--listen", ANY_PORT, "--admin", ANY_PORT])?;
        let ready: Value = serde_json::from_str(&process.line_with(READY).await?)?;
        let address = ready["listen"].as_str().context("Sluice logged no address")?;
        Ok((process, format!("http://{address}/mcp/bench").parse()?))
    }

    /// Does not wait, since an agent would not.
    pub(super) fn stdio_proxy(&self) -> anyhow::Result<Process> {
        self.start(&["proxy", "--stdio"])
    }

    pub(super) async fn serve(&self) -> anyhow::Result<Process> {
        let mut process = self.start(&["serve", "--admin", ANY_PORT])?;
        process.line_with(READY).await?;
        Ok(process)
    }

    pub(super) async fn output(&self, args: &[&str]) -> anyhow::Result<Vec<u8>> {
        let output = tokio::process::Command::from(self.command(args)?).output().await?;
        anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(output.stdout)
    }

    fn start(&self, args: &[&str]) -> anyhow::Result<Process> {
        Process::start(&mut self.command(args)?)
    }

    fn command(&self, args: &[&str]) -> anyhow::Result<Command> {
        let mut command = tethered(env!("CARGO_BIN_EXE_sluice"))?;
        command.args(args).arg("-c").arg(&self.file);
        command.env("HOME", &self.home).env("XDG_STATE_HOME", self.home.join("state"));
        // 10,000 waiting requests are more than the default `limits.memory` holds.
        command.env("SLUICE_CONTAINER_MEMORY", "8GiB");
        Ok(command)
    }
}
