//! A store that is lost or goes back, under processes that have seen it.

use std::path::Path;

use serde_json::json;
use tokio::process::Command;

use super::{Site, Store};
use crate::harness::messages::*;
use crate::harness::sluice::run;
use crate::harness::{assert_has, assert_lacks, eventually};

pub(super) const LOST: &str = "the keeper's store has been lost or replaced";
const REST: &str = "models: {echo: {provider: echo}}
stateDir: state
budgets: [{name: all, window: month, requests: 1}]";

/// Its budget is spent.
pub(super) async fn site(store: Store) -> Site {
    let mut site = Site::start(store, "sampling: auto", REST).await;
    assert_answered(&site.stage.sampled(prompt("hi")).await, &echoed("hi"));
    site
}

impl Site {
    /// The keeper restarts too, so that only the sidecar can tell.
    async fn with_broker_down(&mut self, change: impl AsyncFnOnce(&Path)) {
        let (nats, keeper) = (self.nats.as_mut().unwrap(), self.stage.keeper.as_mut().unwrap());
        tokio::join!(keeper.process.kill(), nats.process.kill());
        change(&nats.folder().join("store")).await;
        nats.restart().await;
        *keeper = self.stage.config.serve(&["keeper"]).await;
    }

    pub(super) async fn lose_store(&mut self) {
        match self.nats {
            Some(_) => self.with_broker_down(async |store| std::fs::remove_dir_all(store).unwrap()).await,
            // In one step, since the proxy makes it again at once.
            None => {
                let folder = self.stage.config.folder();
                std::fs::rename(folder.join("state"), folder.join("gone")).unwrap();
            }
        }
    }

    async fn delete_stream(&self, name: &str) {
        self.nats.as_ref().unwrap().ask_jetstream(&format!("STREAM.DELETE.{name}")).await.unwrap();
    }

    async fn assert_halts_until_accepted(&mut self) {
        eventually(LOST, async || {
            let response = self.stage.sampled(prompt("hi")).await;
            assert!(response["error"].is_object(), "{response}");
            response["error"]["data"]["reason"] == "unavailable" && response.to_string().contains(LOST)
        })
        .await;
        eventually("the metric", async || self.keeper().metric("sluice_store_lost", &[]).await == 1.0).await;
        self.stage.sluice.process.line_with("`sluice status` says what to do").await;
        // No process that saw the old store is left, and it still holds.
        self.restart().await;
        self.stage.handshake(json!({})).await;
        self.until_refused(LOST).await;
        let config = &self.stage.config;
        assert_has(config.succeed(&["status"]).await, "Run `sluice store restore PATH` with a backup");

        config.succeed(&["store", "accept", "--reason", "no backup"]).await;
        assert_lacks(config.succeed(&["status"]).await, "PROBLEM");
        assert_has(config.run(&["store", "accept"]).await.stderr, "there is nothing to accept");
        let records = config.json(&["audit"]).await;
        assert!(
            records
                .iter()
                .any(|record| record["action"] == "accept_store" && record["reason"] == "no backup")
        );
        config.edit("requests: 1", "requests: 9");
        self.until_answered().await;
    }
}

#[tokio::test]
async fn a_broker_on_an_empty_volume_halts_sampling_until_it_is_accepted() {
    let mut site = site(Store::JetStream).await;
    site.lose_store().await;
    site.assert_halts_until_accepted().await;
}

#[tokio::test]
async fn so_does_a_deleted_state_dir() {
    let mut site = site(Store::Sqlite).await;
    site.lose_store().await;
    site.assert_halts_until_accepted().await;
}

#[tokio::test]
async fn so_does_a_deleted_log_with_or_without_its_checkpoint() {
    for streams in [&["SLUICE_LOG"][..], &["SLUICE_DOCUMENTS", "SLUICE_LOG"]] {
        let mut site = site(Store::JetStream).await;
        let checkpoint = r#"{"last_by_subj": "sluice.store.document.books.head"}"#;
        let client = site.nats.as_ref().unwrap().client().await;
        eventually("a checkpoint", async || {
            let found = client.request("$JS.API.STREAM.MSG.GET.SLUICE_DOCUMENTS", checkpoint.into()).await;
            !String::from_utf8_lossy(&found.unwrap().payload).contains("error")
        })
        .await;
        for stream in streams {
            site.delete_stream(stream).await;
        }
        site.assert_halts_until_accepted().await;
    }
}

#[tokio::test]
async fn so_does_a_volume_that_goes_back_to_a_snapshot() {
    let mut site = site(Store::JetStream).await;
    let copy = async |store: &Path| {
        assert!(run(Command::new("cp").arg("-a").arg(store).arg(store.with_extension("old"))).await.succeeded)
    };
    site.with_broker_down(copy).await;
    site.stage.config.succeed(&["stop", "--all"]).await;
    // Only a sidecar that has heard of the stop counts a refusal that never left it.
    let admissions = async |site: &Site| site.keeper().metric("sluice_keeper_orders_total", &["admit"]).await;
    eventually("the sidecar to hear of it", async || {
        let before = admissions(&site).await;
        site.stage.sampled(prompt("hi")).await.to_string().contains("stopped")
            && admissions(&site).await == before
    })
    .await;
    let put_back = async |store: &Path| {
        std::fs::remove_dir_all(store).and(std::fs::rename(store.with_extension("old"), store)).unwrap()
    };
    site.with_broker_down(put_back).await;
    site.assert_halts_until_accepted().await;
}

#[tokio::test]
async fn deleted_documents_are_made_again_from_a_log_that_is_whole() {
    let mut site = site(Store::JetStream).await;
    site.delete_stream("SLUICE_DOCUMENTS").await;
    site.restart().await;
    site.stage.handshake(json!({})).await;
    site.until_refused("budget").await;
    assert_eq!(site.stage.config.json(&["usage", "--by", "server"]).await[0]["answered"], 1);
}
