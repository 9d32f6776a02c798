//! What Sluice has stored, read with its own commands, and every place where a prompt is found.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use futures::future::join_all;
use serde::Deserialize;
use tokio::process::Command;

use super::fleet::{EMBEDDED, Fleet};
use super::journal::MARKER;
use super::{hostile, rogue};
use crate::harness::nats::Nats;
use crate::harness::sluice::{Config, run};

/// For the whole record of the long run.
const EXPORT_TIMEOUT: Duration = Duration::from_mins(10);

pub(super) struct Stored {
    pub(super) jetstream: Store,
    pub(super) sqlite: Store,
    pub(super) files_with_prompts: Vec<String>,
}

pub(super) struct Store {
    /// Of the honest servers.
    pub(super) rows: Vec<Row>,
    pub(super) hostile_rows: Vec<Row>,
    pub(super) rogue_rows: Vec<Row>,
    /// The tokens that each budget has used.
    pub(super) ledger: HashMap<String, u64>,
    /// The requests in the daily totals.
    pub(super) counted: u64,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    pub(super) tool: Option<String>,
    /// Set if it was merged.
    pub(super) count: Option<u64>,
    agent: String,
    pub(super) server: String,
    /// `None` if it was answered.
    pub(super) reason: Option<String>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

impl Stored {
    /// Kills every process first, so that only what was stored counts.
    pub(super) async fn after_a_crash(fleet: &mut Fleet) -> Self {
        for part in fleet.parts() {
            part.config.write("metrics.txt", &part.sluice().metrics().await);
            part.kill().await;
        }
        join_all(fleet.nodes.get_mut().iter_mut().map(|node| node.process.kill())).await;
        let files_with_prompts = search(fleet).await;

        join_all(fleet.nodes.get_mut().iter_mut().map(Nats::restart)).await;
        Nats::await_leaders(fleet.nodes.get_mut()).await;
        let (keeper, embedded) = (&mut fleet.keepers.get_mut()[0], fleet.sidecars[EMBEDDED].get_mut());
        keeper.restart().await;
        let (jetstream, sqlite) = tokio::join!(Store::read(&keeper.config), Store::read(&embedded.config));
        Self { jetstream, sqlite, files_with_prompts }
    }

    /// Each with the sidecars that use it.
    pub(super) fn stores(&self) -> [(&Store, std::ops::Range<usize>); 2] {
        [(&self.jetstream, 0..EMBEDDED), (&self.sqlite, EMBEDDED..EMBEDDED + 1)]
    }
}

impl Store {
    async fn read(config: &Config) -> Self {
        let mut export = config.command(&["audit", "--json"]);
        let export =
            tokio::time::timeout(EXPORT_TIMEOUT, export.kill_on_drop(true).output()).await.unwrap().unwrap();
        assert!(export.status.success(), "{}", String::from_utf8_lossy(&export.stderr));
        let rows = serde_json::Deserializer::from_slice(&export.stdout).into_iter().map(Result::unwrap);
        let (rogue_rows, rows): (_, Vec<_>) = rows.partition(|row: &Row| row.agent == rogue::NAME);
        let (hostile_rows, rows) = rows.into_iter().partition(|row| row.server == hostile::SERVER);

        // A sidecar that starts on a wrong clock, with no keeper, dates its refusals by that.
        let (status, usage) =
            (config.json(&["status"]).await, config.json(&["usage", "--since", "200d"]).await);
        let budgets = status[0]["budgets"].as_array().unwrap().iter();
        let ledger = budgets
            .map(|line| (line["name"].as_str().unwrap().into(), line["used"].as_f64().unwrap() as u64));
        let counts =
            usage.iter().flat_map(|line| ["answered", "refused"].map(|key| line[key].as_u64().unwrap()));
        Self { rows, hostile_rows, rogue_rows, ledger: ledger.collect(), counted: counts.sum() }
    }
}

impl Row {
    pub(super) fn tokens(&self) -> u64 {
        self.input_tokens.unwrap_or(0) + self.output_tokens.unwrap_or(0)
    }
}

/// Through every store, log and last scrape, and every process's home.
async fn search(fleet: &mut Fleet) -> Vec<String> {
    let mut folders: Vec<_> = fleet.parts().map(|part| part.config.folder().to_owned()).collect();
    folders.extend(fleet.nodes.get_mut().iter().map(|node| node.folder().to_owned()));
    let (nats, sqlite) = (fleet.nodes.get_mut()[0].folder(), fleet.sidecars[EMBEDDED].get_mut().database());
    for store in [nats, sqlite.parent().unwrap()] {
        assert!(!files_with("agent.sampling", store).await.is_empty(), "the search can read {store:?}");
    }
    join_all(folders.iter().map(|folder| files_with(MARKER, folder))).await.concat()
}

async fn files_with(text: &str, folder: &Path) -> Vec<String> {
    let ran = run(Command::new("grep").args(["-rlF", text]).arg(folder)).await;
    assert_eq!(ran.stderr, "");
    ran.stdout.lines().map(String::from).collect()
}
