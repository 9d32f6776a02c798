//! Editing a file loses neither spending nor rows.

use serde_json::json;

use super::reload::RELOADED;
use super::{STORES, Site, Store};
use crate::harness::messages::*;
use crate::harness::sluice::Config;
use crate::harness::stage::ECHO;
use crate::harness::{assert_has, assert_lacks, eventually};

#[tokio::test]
async fn an_edited_budget_counts_what_was_spent_in_its_window_and_each_edit_is_a_record() {
    for store in STORES {
        let rest = format!("{ECHO}\nbudgets: [{{name: all, window: month, requests: 2}}]");
        let mut site = Site::start(store, "sampling: auto", &rest).await;
        for _ in 0..2 {
            assert_answered(&site.stage.sampled(prompt("hi")).await, &echoed("hi"));
        }
        let edits = [
            ("name: all,", "name: all, per: agent,"),
            ("window: month", "window: day"),
            ("per: agent", "match: {server: docs}"),
        ];
        for (count, (from, to)) in (1..).zip(edits) {
            site.edit(from, to, RELOADED, count).await;
            assert_refused(&site.stage.sampled(prompt("hi")).await, "budget");
            assert_eq!(site.stage.config.used("all").await, 2.0);
            site.stage.config.records(2 + 2 * count).await;
        }
        site.edit("requests: 2", "requests: 3", RELOADED, 4).await;
        assert_answered(&site.stage.sampled(prompt("hi")).await, &echoed("hi"));
        site.restart().await;
        assert_eq!(site.stage.config.used("all").await, 3.0);
        let records = site.stage.config.records(10).await;
        let changes = records.iter().filter(|record| record["event"] == "settings.changed");
        assert_eq!(changes.map(|record| &record["changed"]).collect::<Vec<_>>(), [&json!(["budgets"]); 4]);
    }
}

#[tokio::test]
async fn a_change_of_policy_models_or_agents_is_a_record_that_holds_no_setting() {
    let mut site = Site::start(Store::Sqlite, "sampling: auto", ECHO).await;
    site.until_answered().await;
    site.stage.config.write("policy.cedar", "permit (principal, action, resource);");
    let more = "provider: echo, model: private-name}}
policyFile: policy.cedar
agents: {support/triage: {servers: [docs]}}";
    site.edit("provider: echo}}", more, RELOADED, 1).await;
    let record = site.stage.config.records(2).await.remove(1);
    assert_eq!(record["changed"], json!(["agents", "models", "policy"]));
    assert_lacks(record, "private-name");

    // Also one that is made while no keeper runs.
    site.stage.sluice.process.kill().await;
    site.stage.config.write("policy.cedar", "forbid (principal, action, resource);");
    let _proxy = site.stage.config.proxy().await;
    assert_eq!(site.stage.config.records(3).await[2]["changed"], json!(["policy"]));
    assert_has(site.stage.config.succeed(&["audit"]).await, "policy");
}

#[tokio::test]
async fn no_file_shortens_the_retention_of_what_another_recorded() {
    for is_restored in [false, true] {
        let mut site =
            Site::start(Store::Sqlite, "sampling: auto", &format!("{ECHO}\nstateDir: state")).await;
        site.until_answered().await;
        site.stage.sluice.process.kill().await;
        let folder = site.stage.config.folder().join("state");
        if is_restored {
            site.stage.config.succeed(&["store", "backup", "backup"]).await;
            std::fs::remove_dir_all(&folder).unwrap();
            site.stage.config.succeed(&["store", "restore", "backup"]).await;
        }
        let own = format!("stateDir: {folder:?}\nretention: {{audit: 1s, usage: 1s}}");
        let other = Config::new(&site.stage.config.read().replace("stateDir: state", &own));
        let _proxy = other.proxy().await;
        let database = rusqlite::Connection::open(folder.join("sluice.db")).unwrap();
        let checkpoints = "SELECT count(*) FROM log WHERE instr(CAST(entry AS TEXT), 'checkpoint')";
        let count = || database.query_row(checkpoints, [], |row| row.get::<_, i64>(0)).unwrap();
        eventually("several chances to trim", async || count() >= 4).await;
        other.rows(1).await;
        assert_eq!(other.json(&["usage"]).await[0]["answered"], 1);
    }
}
