//! The example that feeds a SIEM.

use std::path::Path;

use nix::sys::signal::{Signal, killpg};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::messages::prompt;
use crate::harness::process::Process;
use crate::harness::provider::{Call, Provider};
use crate::harness::sluice::BINARY;
use crate::harness::stage::*;
use crate::harness::{eventually, in_repo, tool};

fn records(call: &Call) -> Vec<Value> {
    str::from_utf8(&call.sent.raw).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

#[tokio::test]
async fn the_collector_takes_each_record_once_though_it_fails_and_the_feed_is_killed() {
    let (mut collector, mut stage) =
        (Provider::manual().await, Stage::legacy(HTTP, "sampling: auto", ECHO).await);
    let (folder, url) = (stage.config.folder().to_owned(), collector.url.clone());
    let start = || {
        let mut command = Command::new(tool("py2/bin/python"));
        command.arg(in_repo("examples/audit_to_siem.py")).args([&url, "cursor", "-c", "sluice.yaml"]);
        command.env_clear().env("HOME", &folder).env("PATH", Path::new(BINARY).parent().unwrap());
        Process::start(command.env("SIEM_AUTHORIZATION", "Splunk t0ken").current_dir(&folder))
    };
    stage.sampled(prompt("a")).await;
    let feed = start();
    collector.next().await.respond(503, json!({}));
    let call = collector.next().await;
    assert_eq!(call.sent.header("authorization"), "Splunk t0ken");
    let mut taken = records(&call);
    call.respond(200, json!({}));
    eventually("the cursor", async || folder.join("cursor").exists()).await;

    stage.sampled(prompt("b")).await;
    let _never_answered = collector.next().await;
    killpg(feed.id(), Signal::SIGKILL).unwrap();
    stage.sampled(prompt("c")).await;
    let _feed = start();
    while taken.len() < 3 {
        let call = collector.next().await;
        taken.extend(records(&call));
        call.respond(200, json!({}));
    }
    assert_eq!(taken, stage.config.rows(3).await);
}
