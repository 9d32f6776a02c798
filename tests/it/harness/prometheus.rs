//! A real Prometheus, and promtool.

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use url::Url;

use crate::harness::process::Process;
use crate::harness::{http, in_repo, tool};

pub(crate) const ALERTS: &str = "deploy/monitoring/alerts.yaml";

pub(crate) struct Prometheus {
    url: String,
    _process: Process,
    _folder: TempDir,
}

impl Prometheus {
    /// Scrapes `targets` five times a second.
    pub(crate) async fn start(targets: &[String]) -> Self {
        let folder = TempDir::new().unwrap();
        let config = json!({
            "global": {"scrape_interval": "200ms", "evaluation_interval": "1s"},
            "rule_files": [in_repo(ALERTS)],
            "scrape_configs": [{"job_name": "sluice", "static_configs": [{"targets": targets}]}],
        });
        std::fs::write(folder.path().join("config.yaml"), config.to_string()).unwrap();
        let process = Process::start(Command::new(tool("bin/prometheus")).current_dir(folder.path()).args([
            "--config.file=config.yaml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
        ]));
        let line = process.line_with("Listening on").await;
        let address = line.split_whitespace().find_map(|word| word.strip_prefix("address=")).unwrap();
        process.line_with("Server is ready").await;
        Self { url: format!("http://{address}/api/v1/query"), _process: process, _folder: folder }
    }

    /// The series that have a number for a value.
    pub(crate) async fn query(&self, query: &str) -> Vec<Value> {
        let url = Url::parse_with_params(&self.url, [("query", query)]).unwrap();
        let reply: Value = http().get(url).send().await.unwrap().json().await.unwrap();
        assert_eq!(reply["status"], "success", "{query}: {reply}");
        let series = reply["data"]["result"].as_array().unwrap();
        series.iter().filter(|series| series["value"][1] != "NaN").cloned().collect()
    }
}

/// Fails the test unless promtool succeeds.
pub(crate) async fn promtool(args: &[&str], input: &str) {
    let mut command = Command::new(tool("bin/promtool"));
    let (mut process, mut stdin, _stdout) = Process::start_piped(command.args(args).current_dir(in_repo("")));
    stdin.write_all(input.as_bytes()).await.unwrap();
    drop(stdin);
    assert!(process.exit().await.success(), "promtool {args:?}:\n{}", process.output());
}
