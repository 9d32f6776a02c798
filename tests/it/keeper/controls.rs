use std::convert::identity;

use serde_json::json;

use super::{STORES, Site, Store};
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::sluice::run;
use crate::harness::stage::ECHO;
use crate::harness::{assert_has, assert_lacks, eventually};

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
            assert_has(site.stage.config.run(&[&["stop"], &scope[..]].concat()).await.stdout, "STOPPED");
        }
        assert_answered(&site.stage.sampled(prompt("hi")).await, &echoed("hi"));
        for scope in [&["--all"][..], &["--agent", "triage"]] {
            site.stage.config.succeed(&[&["stop"], scope].concat()).await;
            assert_refused(&site.stage.sampled(prompt("hi")).await, "stopped");
            site.stage.config.succeed(&[&["resume"], scope].concat()).await;
            site.until_answered().await;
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
async fn a_stop_or_an_override_can_lapse_by_itself_and_the_one_before_it_then_holds_again() {
    for store in STORES {
        let mut site = Site::start(store, "sampling: auto, approvers: []", ECHO).await;
        site.stage.config.succeed(&["mode", "approve", "--server", "docs"]).await;
        let off = site.stage.config.succeed(&["mode", "off", "--server", "docs", "--for", "1s"]).await;
        assert_has(off, "Mode off until 20");
        eventually("it to lapse", async || {
            !site.stage.config.succeed(&["status"]).await.contains("Mode off")
        })
        .await;
        site.until_refused("no_approver").await;
        site.stage.config.succeed(&["mode", "--clear", "--server", "docs"]).await;

        assert_has(site.stage.config.succeed(&["stop", "--all", "--for", "1s"]).await, "STOPPED until 20");
        site.until_answered().await;
        site.stage.config.succeed(&["stop", "--all"]).await;
        site.stage.config.succeed(&["stop", "--all", "--for", "1s"]).await;
        eventually("it to lapse", async || !site.stage.config.succeed(&["status"]).await.contains("until"))
            .await;
        assert_refused(&site.stage.sampled(prompt("hi")).await, "stopped");
    }
}

#[tokio::test]
async fn a_stop_that_matches_nothing_known_takes_effect_and_says_so() {
    for store in STORES {
        let mut site = Site::start(store, "sampling: auto", ECHO).await;
        site.until_answered().await;
        let misspelt = site.stage.config.run(&["stop", "--namespace", "suport"]).await;
        assert_eq!(misspelt.code, Some(1));
        assert_has(misspelt.stderr, "no namespace is named `suport`; did you mean `support`?");
        assert_has(site.stage.config.succeed(&["status"]).await, "STOPPED for namespace suport");

        let stopped = site.stage.config.succeed(&["stop", "--namespace", "support"]).await;
        assert_has(&stopped, if store == Store::Sqlite { "Store: SQLite /" } else { "Store: JetStream" });
        assert_has(stopped, "A proxy last used it at about 20");
    }
    let site = Site::start(Store::Sqlite, "sampling: auto", &format!("{ECHO}\nstateDir: elsewhere")).await;
    let on_the_default = run(site.stage.config.command(&["stop", "--all"]).env_remove("SLUICE_CONFIG")).await;
    assert_eq!(on_the_default.code, Some(1));
    assert_has(on_the_default.stdout, "No proxy has used it.");
    site.stage.config.write("other.yaml", &site.stage.config.read().replace("elsewhere", "unused"));
    assert_eq!(site.stage.config.run(&["stop", "--all", "-c", "other.yaml"]).await.code, Some(1));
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
    let file = stage.config.read();
    stage.config.write("sluice.yaml", &format!("{file}\nnat: {{url: 'nats://127.0.0.1:1'}}"));
    assert!(!stage.config.run(&["stop", "--all"]).await.succeeded, "it might reach the wrong store");
    stage.config.write("sluice.yaml", &format!("{file}\nbudgest: []"));
    assert_has(
        stage.config.run(&["stop", "--server", "dogs"]).await.stderr,
        "no server is named `dogs`; did you mean `docs`?",
    );
    assert_has(stage.config.run(&["stop", "--all"]).await.stderr, "did you mean `budgets`?");
    assert_refused(&stage.sampled(prompt("hi")).await, "stopped");
}
