//! Reading the audit record from a cursor, as a SIEM's feed does.

use serde_json::Value;

use super::{Site, Store};
use crate::harness::assert_has;
use crate::harness::messages::prompt;
use crate::harness::process::Process;
use crate::harness::sluice::Config;
use crate::harness::stage::ECHO;

fn ids(records: &[Value]) -> Vec<&str> {
    records.iter().map(|record| record["id"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_cursor_resumes_after_its_record_even_in_a_restored_store_and_never_in_another() {
    let mut site = Site::start(Store::Sqlite, "sampling: auto, maxPerCall: 2", ECHO).await;
    // At once, so that some records share an entry of the log.
    let call = site.stage.sample(prompt("hi")).await;
    (0..5).for_each(|id| call.send(crate::harness::messages::sample(id, "hi")));
    let (all, config) = (site.stage.config.rows(6).await, &site.stage.config);
    let cursor = |index: usize| all[index]["cursor"].as_str().unwrap();
    for index in 0..all.len() {
        assert_eq!(config.json(&["audit", "--after", cursor(index)]).await, all[index + 1..]);
    }
    assert_eq!(config.json(&["audit", "--after", "start"]).await, all);
    assert_eq!(config.json(&["audit", "--before", cursor(2)]).await, all[..2]);

    let (backup, other) = (config.folder().join("backup"), Config::new("{}"));
    config.succeed(&["store", "backup", backup.to_str().unwrap()]).await;
    let lost = other.run(&["audit", "--json", "--after", cursor(2)]).await;
    assert!(!lost.succeeded && lost.stdout.is_empty());
    assert_has(lost.stderr, "so it is another store or an older backup");
    other.succeed(&["store", "restore", backup.to_str().unwrap()]).await;
    let mut resumed = other.json(&["audit", "--after", cursor(2)]).await;
    assert_eq!(resumed.pop().unwrap()["action"], "restore_store");
    assert_eq!(ids(&resumed), ids(&all[3..]));
}

#[tokio::test]
async fn a_follower_outlasts_a_restart_of_the_broker_and_prints_each_record_once() {
    let mut site = Site::start(Store::JetStream, "sampling: auto", ECHO).await;
    site.stage.sampled(prompt("hi")).await;
    site.stage.sampled(prompt("hi")).await;
    let first = site.stage.config.rows(2).await.remove(0);
    let args = ["audit", "--json", "--follow", "--after", first["cursor"].as_str().unwrap()];
    let follower = Process::start(&mut site.stage.config.command(&args));
    follower.line_with("agent.sampling").await;
    let nats = site.nats.as_mut().unwrap();
    nats.process.kill().await;
    follower.line_with("waiting for it").await;
    nats.restart().await;
    site.until_answered().await;
    let all = site.stage.config.json(&["audit"]).await;
    let followed = follower.lines_with("agent.sampling", all.len() - 1).await;
    assert_eq!(followed.iter().map(|line| line.parse().unwrap()).collect::<Vec<Value>>(), all[1..]);
}
