//! `sluice store backup` and `restore`.

use serde_json::{Value, json};

use super::lost::{LOST, site};
use super::{STORES, Site, Store};
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::sluice::Config;
use crate::harness::stage::ECHO;
use crate::harness::{assert_has, assert_lacks};

impl Config {
    /// Returns its full path.
    async fn back_up(&self) -> String {
        assert_has(self.succeed(&["store", "backup", "backup"]).await, "Wrote ");
        self.folder().join("backup").display().to_string()
    }

    async fn contents(&self) -> [Vec<Value>; 3] {
        let (mut records, status) = (self.json(&["audit"]).await, self.json(&["status"]).await.remove(0));
        records.retain(|record| record["action"] != "restore_store");
        // Each store numbers its own entries.
        records.iter_mut().for_each(|record| record["cursor"] = Value::Null);
        let state = ["stops", "modes", "budgets"].map(|key| status[key].clone());
        [records, self.json(&["usage"]).await, state.into()]
    }
}

#[tokio::test]
async fn a_backup_moves_rows_totals_budgets_and_controls_to_a_store_of_either_kind() {
    let rest = format!("{ECHO}\nbudgets: [{{name: all, per: agent, window: month, requests: 300}}]");
    for (from, to) in [(Store::Sqlite, Store::JetStream), (Store::JetStream, Store::Sqlite)] {
        let mut old = Site::start(from, "sampling: auto, maxPerCall: 300", &rest).await;
        // More than one part of a restore holds.
        let call = old.stage.send(call(1)).await;
        (0..300).for_each(|id| call.send(sample(id, "hi")));
        for _ in 0..300 {
            assert_answered(&old.stage.server.receive().await.json, &echoed("hi"));
        }
        old.stage.config.succeed(&["stop", "--server", "docs", "--reason", "moving"]).await;
        old.stage.config.succeed(&["mode", "auto", "--server", "docs", "--for", "1h"]).await;
        let backup = old.stage.config.back_up().await;

        let mut new = Site::start(to, "sampling: auto", &rest).await;
        assert_has(new.stage.config.succeed(&["store", "restore", &backup]).await, "Restored 302 records");
        assert_eq!(new.stage.config.contents().await, old.stage.config.contents().await);
        assert_refused(&new.stage.sampled(prompt("hi")).await, "stopped");
        new.stage.config.succeed(&["resume", "--all"]).await;
        new.until_refused("budget").await;
        assert_has(
            new.stage.config.run(&["store", "restore", &backup]).await.stderr,
            "the store has records",
        );
    }
}

#[tokio::test]
async fn a_restore_ends_the_loss_of_a_store() {
    for store in STORES {
        let mut site = site(store).await;
        site.stage.config.succeed(&["mode", "auto", "--server", "docs"]).await;
        let backup = site.stage.config.back_up().await;
        site.lose_store().await;
        site.until_refused(LOST).await;
        // As an operator would at first. Neither stands in the way, and both outlast what the backup has.
        site.stage.config.run(&["stop", "--all"]).await;
        site.stage.config.run(&["mode", "off", "--server", "docs", "--for", "1h"]).await;
        assert_has(site.stage.config.succeed(&["store", "restore", &backup]).await, "STOPPED for everything");
        site.until_refused("sampling is off").await;
        site.stage.config.succeed(&["mode", "--clear", "--server", "docs"]).await;
        site.stage.config.succeed(&["resume", "--all"]).await;
        site.until_refused("budget").await;
        assert_lacks(site.stage.config.succeed(&["status"]).await, "PROBLEM");
        assert_eq!(site.stage.config.json(&["audit", "--outcome", "answered"]).await.len(), 1);
    }
}

#[tokio::test]
async fn a_call_that_is_under_way_is_in_the_backup_at_its_worst_case() {
    let mut provider = Provider::manual().await;
    let rest =
        format!("models: {{{}}}\nbudgets: [{{name: all, window: month, tokens: 1000}}]", provider.model());
    let mut site = Site::start(Store::Sqlite, "sampling: auto", &rest).await;
    let (_call, _under_way) = (site.stage.sample(prompt("hi")).await, provider.next().await);
    let (backup, new) = (site.stage.config.back_up().await, Config::new(&rest));
    new.succeed(&["store", "restore", &backup]).await;
    let row = new.records(2).await.remove(0);
    assert_eq!((&row["reason"], &row["outputTokens"]), (&json!("lost"), &json!(100)));
    assert_eq!(new.used("all").await, site.stage.config.used("all").await);
}

#[tokio::test]
async fn a_cut_or_damaged_file_is_refused_whole_and_a_backup_replaces_no_file() {
    let (site, new) = (site(Store::Sqlite).await, Config::new(ECHO));
    let whole = std::fs::read_to_string(site.stage.config.back_up().await).unwrap();
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    for damaged in [
        String::new(),
        whole[..whole.len() / 2].into(),
        lines[..lines.len() - 1].concat(),
        whole.replace(lines[1], ""),
        whole.replace("triage", "triagf"),
        whole.repeat(2),
        whole.replacen(r#"{"v":2"#, r#"{"v":3"#, 1),
    ] {
        new.write("damaged", &damaged);
        assert_has(new.run(&["store", "restore", "damaged"]).await.stderr, "so nothing was restored");
    }
    new.records(0).await;
    assert_has(new.run(&["store", "backup", "empty"]).await.stderr, "the store has no records");
    assert!(!new.folder().join("empty").exists());
    assert_has(site.stage.config.run(&["store", "backup", "backup"]).await.stderr, "exists already");
}
