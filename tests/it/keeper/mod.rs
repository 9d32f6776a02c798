//! Policy, budgets, controls and the audit record, on both stores.

mod audit;
mod backup;
mod budgets;
mod causes;
mod contract;
mod controls;
pub(crate) mod credential;
mod doubles;
mod edits;
mod hooks;
mod lost;
mod policy;
mod privacy;
mod rejected;
mod reload;
mod resume;
mod stored;
mod teams;
mod warnings;

use serde_json::Value;

use crate::harness::eventually;
use crate::harness::messages::prompt;
use crate::harness::nats::Nats;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::{HTTP, Stage};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Store {
    Sqlite,
    JetStream,
}

pub(crate) const STORES: [Store; 2] = [Store::Sqlite, Store::JetStream];

/// A legacy session of `support/triage`, with all that its store needs running.
pub(crate) struct Site {
    pub(crate) stage: Stage,
    pub(crate) worker: Option<Sluice>,
    pub(crate) nats: Option<Nats>,
}

impl Site {
    pub(crate) async fn start(store: Store, rules: &str, rest: &str) -> Self {
        let nats = if store == Store::JetStream { Some(Nats::start().await) } else { None };
        let broker = nats.as_ref().map_or_default(|nats| format!("nats: {{url: '{}'}}", nats.url));
        let stage =
            Stage::legacy(HTTP, rules, &format!("namespace: support\nagent: triage\n{broker}\n{rest}")).await;
        let worker =
            if nats.is_some() { Some(stage.config.serve(&["model", "--log", "trace"]).await) } else { None };
        Self { stage, worker, nats }
    }

    /// A sidecar hears of a change a moment after the command has ended.
    pub(crate) async fn until_answered(&mut self) {
        eventually("an answer", async || self.stage.sampled(prompt("hi")).await["result"].is_object()).await;
    }

    pub(crate) async fn until_refused(&mut self, cause: &str) {
        eventually(cause, async || {
            self.stage.sampled(prompt("hi")).await["error"].to_string().contains(cause)
        })
        .await;
    }

    /// The process that has the keeper.
    pub(crate) fn keeper(&self) -> &Sluice {
        self.stage.keeper.as_ref().unwrap_or(&self.stage.sluice)
    }

    /// Kills the proxy, the keeper and the broker, and starts them again.
    pub(crate) async fn restart(&mut self) {
        let stage = &mut self.stage;
        stage.sluice.process.kill().await;
        if let (Some(nats), Some(keeper)) = (&mut self.nats, &mut stage.keeper) {
            tokio::join!(keeper.process.kill(), nats.process.kill());
            nats.restart().await;
            *keeper = stage.config.serve(&["keeper"]).await;
        }
        stage.sluice = stage.config.proxy().await;
        stage.agent = crate::harness::agent::Agent::http(stage.sluice.url("docs"));
    }
}

impl Sluice {
    /// By its own last log line.
    pub(crate) fn is_leading_keeper(&self) -> bool {
        self.process.output().rsplit("this keeper is ").next().unwrap().starts_with("the leader")
    }
}

impl Config {
    /// What a command prints with `--json`, a value a line.
    pub(crate) async fn json(&self, args: &[&str]) -> Vec<Value> {
        let ran = self.run(&[args, &["--json"]].concat()).await;
        assert!(ran.succeeded, "{}", ran.stderr);
        ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) async fn succeed(&self, args: &[&str]) -> String {
        let ran = self.run(args).await;
        assert!(ran.succeeded, "{args:?}: {}", ran.stderr);
        ran.stdout
    }

    /// Waits until the audit record has so many.
    pub(crate) async fn records(&self, count: usize) -> Vec<Value> {
        self.records_of("", count).await
    }

    /// The same for the records of requests.
    pub(crate) async fn rows(&self, count: usize) -> Vec<Value> {
        self.records_of("agent.sampling", count).await
    }

    async fn records_of(&self, event: &str, count: usize) -> Vec<Value> {
        let mut records = Vec::new();
        eventually("audit records", async || {
            records = self.json(&["audit"]).await;
            records.retain(|record| record["event"].as_str().unwrap().starts_with(event));
            records.len() >= count
        })
        .await;
        assert_eq!(records.len(), count, "{records:#?}");
        records
    }

    pub(crate) async fn used(&self, budget: &str) -> f64 {
        let status = self.json(&["status"]).await.remove(0);
        status["budgets"].as_array().unwrap().iter().find(|line| line["name"] == budget).unwrap()["used"]
            .as_f64()
            .unwrap()
    }
}
