use std::convert::identity;

use serde_json::json;

use super::{STORES, Site, Store};
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::stage::ECHO;
use crate::harness::{assert_has, assert_lacks, eventually};

/// A sidecar hears of a change a moment after the command has ended.
async fn until_answered(site: &mut Site) {
    eventually("an answer", async || site.stage.sampled(prompt("hi")).await["result"].is_object()).await;
}

#[tokio::test]
async fn a_stop_ends_running_and_new_requests_holds_across_a_restart_and_is_audited() {
    for store in STORES {
        let mut provider = Provider::manual().await;
        let mut site =
            Site::start(store, "sampling: auto", &format!("models: {{{}}}", provider.model())).await;
        let call = site.stage.sample(prompt("hi")).await;
        let running = provider.next().await;
        let stop = site
            .stage
            .config
            .run(&["stop", "--namespace", "support", "--server", "docs", "--reason", "runaway loop"])
            .await;
        assert_has(
            stop.stderr,
            if store == Store::Sqlite {
                "Using SQLite /"
            } else {
                "Using JetStream, through the keeper at 127.0.0.1:"
            },
        );
        assert_has(stop.stdout, "STOPPED for namespace support, server docs, by ");
        running.aborted().await;
        let response = site.stage.server.receive().await.json;
        assert_refused(&response, "stopped");
        assert_lacks(response, "runaway");
        site.stage.finish(call).await;
        site.stage.assert_quiet(identity).await;

        site.stage.config.records(2).await;
        site.restart().await;
        site.stage.handshake(json!({})).await;
        assert_refused(&site.stage.sampled(prompt("hi")).await, "stopped");
        assert_has(
            site.stage.config.run(&["resume", "--server", "docs"]).await.stderr,
            "Stops in force: namespace support, server docs",
        );
        assert_has(site.stage.config.succeed(&["resume", "--all"]).await, "Nothing is stopped.");
        assert_eq!(provider.sent().len(), 1);

        let records = site.stage.config.records(4).await;
        let events: Vec<_> = records
            .iter()
            .map(|record| record["action"].as_str().or(record["reason"].as_str()).unwrap())
            .collect();
        assert_eq!(events, ["stop", "stopped", "stopped", "resume"]);
        assert_eq!(
            (&records[0]["event"], &records[0]["reason"], &records[0]["server"]),
            (&json!("control.changed"), &json!("runaway loop"), &json!("docs"))
        );
    }
}

#[tokio::test]
async fn a_stop_counts_from_the_moment_the_command_ends_and_only_within_its_scope() {
    for store in STORES {
        let mut site = Site::start(store, "sampling: auto", ECHO).await;
        for scope in [["--namespace", "sales"], ["--agent", "other"], ["--server", "files"]] {
            site.stage.config.succeed(&[&["stop"], &scope[..]].concat()).await;
        }
        assert_answered(&site.stage.sampled(prompt("hi")).await, &echoed("hi"));
        for scope in [&["--all"][..], &["--agent", "triage"]] {
            site.stage.config.succeed(&[&["stop"], scope].concat()).await;
            assert_refused(&site.stage.sampled(prompt("hi")).await, "stopped");
            site.stage.config.succeed(&[&["resume"], scope].concat()).await;
            until_answered(&mut site).await;
        }
        assert!(!site.stage.config.run(&["stop"]).await.succeeded, "a stop needs a scope");
    }
}

#[tokio::test]
async fn an_override_of_the_mode_holds_across_a_restart_until_it_is_cleared() {
    for store in STORES {
        let mut site = Site::start(store, "", ECHO).await;
        site.stage.config.succeed(&["mode", "off", "--server", "docs"]).await;
        site.stage.config.succeed(&["mode", "auto", "--server", "docs", "--namespace", "support"]).await;
        site.restart().await;
        eventually("the capability", async || {
            site.stage.handshake(json!({})).await == json!({"sampling": {}})
        })
        .await;
        assert_answered(&site.stage.sampled(prompt("hi")).await, &echoed("hi"));

        site.stage.config.succeed(&["mode", "approve", "--server", "docs", "--namespace", "support"]).await;
        assert_refused(&site.stage.sampled(prompt("hi")).await, "no_approver");
        site.stage.config.succeed(&["mode", "--clear", "--server", "docs", "--namespace", "support"]).await;
        assert_refused(&site.stage.sampled(prompt("hi")).await, "off");
    }
}

#[tokio::test]
async fn an_override_can_lapse_by_itself() {
    let mut site = Site::start(Store::Sqlite, "sampling: auto", ECHO).await;
    assert_has(
        site.stage.config.succeed(&["mode", "off", "--server", "docs", "--for", "2s"]).await,
        "Mode off until 20",
    );
    until_answered(&mut site).await;
    assert_lacks(site.stage.config.succeed(&["status"]).await, "Mode off");
}

#[tokio::test]
async fn status_shows_the_store_and_which_workers_are_up() {
    let site = Site::start(Store::JetStream, "sampling: auto, reviewers: [absent]", ECHO).await;
    let status = site.stage.config.succeed(&["status"]).await;
    for line in [
        "Store: JetStream stream SLUICE_LOG",
        "Worker for model echo: a worker answers",
        "Worker for approver absent: DOWN",
        "Nothing is stopped.",
    ] {
        assert_has(&status, line);
    }
}

#[tokio::test]
async fn without_a_usable_store_sampling_is_refused_and_tool_calls_go_on() {
    let mut stage =
        Site::start(Store::Sqlite, "sampling: auto", &format!("{ECHO}\nstateDir: sluice.yaml/state"))
            .await
            .stage;
    let response = stage.sampled(prompt("hi")).await;
    assert_refused(&response, "unavailable");
    assert_lacks(response, "sluice.yaml");
    assert_has(
        stage.sluice.process.line_with("cannot use its store").await,
        "sluice.yaml/state/sluice.db: Not a directory",
    );
    stage.assert_quiet(identity).await;
    assert_has(
        stage.config.run(&["stop", "--all"]).await.stderr,
        "the keeper cannot use its store: SQLite /",
    );
}

#[tokio::test]
async fn an_override_to_approve_refuses_where_there_is_no_approver() {
    let mut stage = Site::start(Store::Sqlite, "sampling: auto, approvers: []", ECHO).await.stage;
    stage.config.succeed(&["mode", "approve", "--server", "docs"]).await;
    eventually("the sidecar to hear of it", async || {
        let response = stage.sampled(prompt("hi")).await;
        assert_refused(&response, "no_approver");
        response.to_string().contains("this server has no approvers")
    })
    .await;
}

#[tokio::test]
async fn a_fault_elsewhere_in_the_file_does_not_disable_the_stop_switch() {
    let mut stage = Site::start(Store::Sqlite, "sampling: auto", ECHO).await.stage;
    let file = std::fs::read_to_string(stage.config.folder().join("sluice.yaml")).unwrap();
    stage.config.write("sluice.yaml", &format!("{file}\nnat: {{url: 'nats://127.0.0.1:1'}}"));
    assert!(!stage.config.run(&["stop", "--all"]).await.succeeded, "it might reach the wrong store");
    stage.config.write("sluice.yaml", &format!("{file}\nbudgest: []"));
    assert_has(
        stage.config.run(&["stop", "--server", "dogs"]).await.stderr,
        "the file has no server named `dogs`",
    );
    assert_has(stage.config.run(&["stop", "--all"]).await.stderr, "did you mean `budgets`?");
    assert_refused(&stage.sampled(prompt("hi")).await, "stopped");
}
