//! The real binary.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use super::process::Process;
use super::{assert_has, http, within};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_sluice");

/// A config file, in a folder that is also the home of every process that uses it.
pub(crate) struct Config {
    folder: TempDir,
    /// A program and its arguments, which each command is run through.
    pub(crate) wrapper: Vec<String>,
}

pub(crate) struct Sluice {
    pub(crate) process: Process,
    ready: Value,
}

pub(crate) struct Ran {
    pub(crate) succeeded: bool,
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Config {
    pub(crate) fn new(yaml: &str) -> Self {
        let config = Self { folder: TempDir::new().unwrap(), wrapper: Vec::new() };
        config.write("sluice.yaml", yaml);
        config
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn write(&self, name: &str, text: &str) -> PathBuf {
        let (path, draft) = (self.folder().join(name), self.folder().join("draft"));
        std::fs::write(&draft, text).unwrap();
        std::fs::rename(draft, &path).unwrap();
        path
    }

    pub(crate) fn read(&self) -> String {
        std::fs::read_to_string(self.folder().join("sluice.yaml")).unwrap()
    }

    pub(crate) fn edit(&self, from: &str, to: &str) {
        assert_has(self.read(), from);
        self.write("sluice.yaml", &self.read().replace(from, to));
    }

    /// `sluice <args>` with this file, and none of the developer's own settings.
    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut words = self.wrapper.iter().map(String::as_str).chain([BINARY]).chain(args.iter().copied());
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .current_dir(self.folder())
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap());
        command.env("HOME", self.folder()).env("SLUICE_CONFIG", self.folder().join("sluice.yaml"));
        command.env("SLUICE_LISTEN", "127.0.0.1:0").env("SLUICE_ADMIN", "127.0.0.1:0");
        command.envs(super::internet::no_metadata_address());
        if args.contains(&"--stdio") {
            command.env_remove("SLUICE_LISTEN");
        }
        command
    }

    pub(crate) async fn proxy(&self) -> Sluice {
        Sluice::start(&mut self.command(&["proxy"])).await
    }

    pub(crate) async fn serve(&self, roles: &[&str]) -> Sluice {
        Sluice::start(&mut self.command(&[&["serve"], roles].concat())).await
    }

    pub(crate) async fn run(&self, args: &[&str]) -> Ran {
        run(&mut self.command(args)).await
    }

    /// What an agent's `mcpServers` entry would hold to wrap one server of this file.
    pub(crate) fn stdio_command(&self, server: &str) -> Vec<String> {
        let (home, file) = (format!("HOME={}", self.folder().display()), self.folder().join("sluice.yaml"));
        ["env", &home, BINARY, "proxy", "--stdio", "--server", server, "-c", file.to_str().unwrap()]
            .map(String::from)
            .into()
    }
}

/// `plain`, under a limit as `prlimit` takes it, such as `--nofile=64`. That needs no root, and binds root too.
pub(crate) fn under_limit(plain: &Command, limit: &str) -> Command {
    let (plain, mut command) = (plain.as_std(), Command::new("sh"));
    // A full disk sends no signal, so neither may a limit on the size of files.
    command.args(["-c", r#"trap '' XFSZ; exec prlimit "$@""#, "sh", limit]).arg(plain.get_program());
    command.args(plain.get_args()).current_dir(plain.get_current_dir().unwrap()).env_clear();
    command.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

pub(crate) async fn run(command: &mut Command) -> Ran {
    let output = within("a command to end", command.kill_on_drop(true).output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        succeeded: output.status.success(),
        code: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

impl Sluice {
    pub(crate) async fn start(command: &mut Command) -> Self {
        Self::when_ready(Process::start(command)).await
    }

    pub(crate) async fn when_ready(process: Process) -> Self {
        let ready = serde_json::from_str(&process.line_with(r#""message":"ready""#).await).unwrap();
        Self { process, ready }
    }

    pub(crate) fn url(&self, server: &str) -> String {
        format!("http://{}/mcp/{server}", self.ready["listen"].as_str().unwrap())
    }

    /// Of a port that has only the direct door, with `/v1`.
    pub(crate) fn direct_url(&self) -> &str {
        self.ready["direct"].as_str().unwrap()
    }

    /// Of `listen` or `admin`.
    pub(crate) fn address(&self, key: &str) -> SocketAddr {
        self.ready[key].as_str().unwrap().trim_prefix("http://").parse().unwrap()
    }

    pub(crate) async fn admin(&self, path: &str) -> reqwest::Response {
        http().get(format!("{}{path}", self.ready["admin"].as_str().unwrap())).send().await.unwrap()
    }

    pub(crate) async fn metrics(&self) -> String {
        self.admin("/metrics").await.text().await.unwrap()
    }

    /// The sum of the series of `name` that have all of `labels`, each written as `key="value"`.
    pub(crate) async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let is_wanted = |series: &str| {
            series.split('{').next() == Some(name) && labels.iter().all(|label| series.contains(label))
        };
        let metrics = self.metrics().await;
        let samples =
            metrics.lines().filter_map(|line| line.rsplit_once(' ')).filter(|(series, _)| is_wanted(series));
        samples.map(|(_, value)| value.parse::<f64>().unwrap()).sum()
    }

    /// The log lines of the first `count` sampling requests to end.
    pub(crate) async fn requests(&self, count: usize) -> Vec<Value> {
        let lines = self.process.lines_with(r#""message":"sampling request""#, count).await;
        lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
