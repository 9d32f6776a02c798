//! Keepers and sidecars that are gone.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::agent::Agent;
use crate::harness::link::Link;
use crate::harness::messages::*;
use crate::harness::nats::Nats;
use crate::harness::process::Process;
use crate::harness::provider::Provider;
use crate::harness::server::Server;
use crate::harness::sluice::{Config, Sluice};
use crate::harness::stage::{ECHO, Stage, Transport};
use crate::harness::{assert_has, assert_lacks, eventually};
use crate::keeper::{Site, Store};

#[tokio::test]
async fn refusals_wait_for_an_absent_keeper_and_are_stored_when_it_returns() {
    let Site { mut stage, worker: _worker, nats: _nats } =
        Site::start(Store::JetStream, "sampling: auto", ECHO).await;
    stage.keeper.as_mut().unwrap().process.kill().await;
    let response = stage.sampled(prompt("hi")).await;
    assert_refused(&response, "unavailable");
    assert_has(response, "no keeper is running");
    assert_refused(&stage.sampled(json!({})).await, "invalid");
    assert_eq!(stage.sluice.metric("sluice_audit_backlog", &[]).await, 2.0);
    assert_has(stage.config.run(&["stop", "--all"]).await.stderr, "no keeper is running");

    let _keeper = stage.config.serve(&["keeper"]).await;
    let reasons: Vec<_> = stage.config.records(2).await.iter().map(|row| row["reason"].clone()).collect();
    assert_eq!(reasons, ["unavailable", "invalid"]);
    eventually("the backlog to clear", async || {
        stage.sluice.metric("sluice_audit_backlog", &[]).await == 0.0
    })
    .await;
}

#[tokio::test]
async fn a_keeper_that_cannot_place_its_copies_says_what_to_do() {
    let (alone, cluster) = tokio::join!(Nats::start(), Nats::cluster());
    for (nats, advice) in [(&alone, "remove `nats.replicas`"), (&cluster[0], "too few nodes have joined")] {
        let config = Config::new(&format!("nats: {{url: '{}', replicas: 5}}", nats.url));
        let keeper = Process::start(&mut config.command(&["serve", "keeper"]));
        assert_has(keeper.line_with(advice).await, "cannot open stream SLUICE_LOG with 5 replicas");
    }
}

#[tokio::test]
async fn a_keeper_that_starts_before_it_can_reach_a_cluster_still_keeps_three_copies() {
    let nodes = Nats::cluster().await;
    let link = Link::to(&nodes[0].url).await;
    link.set_silent(true);
    let config = Config::new(&format!("nats: {{url: '{}'}}", link.url));
    let keeper = Process::start(&mut config.command(&["serve", "keeper"]));
    keeper.line_with("cannot use its store").await;
    link.set_silent(false);
    let _keeper = Sluice::when_ready(keeper).await;
    for stream in ["SLUICE_LOG", "SLUICE_DOCUMENTS"] {
        let info = nodes[0].ask_jetstream(&format!("STREAM.INFO.{stream}")).await.unwrap();
        assert_eq!(info["config"]["num_replicas"], 3);
    }
}

#[tokio::test]
async fn an_answer_whose_row_cannot_be_stored_is_withheld_and_still_charged() {
    let mut provider = Provider::manual().await;
    let rest =
        format!("models: {{{}}}\nbudgets: [{{name: all, window: month, tokens: 1000}}]", provider.model());
    let Site { mut stage, worker: _worker, nats } =
        Site::start(Store::JetStream, "sampling: auto, timeout: 5s", &rest).await;
    let _call = stage.sample(prompt("hi")).await;
    let (model_call, jetstream) =
        (provider.next().await, async_nats::jetstream::new(nats.as_ref().unwrap().client().await));
    let usual = jetstream.get_stream("SLUICE_LOG").await.unwrap().cached_info().config.clone();
    jetstream
        .update_stream(async_nats::jetstream::stream::Config { max_message_size: 1, ..usual.clone() })
        .await
        .unwrap();
    model_call.answer("Paris");
    let response = stage.server.receive().await.json;
    assert_refused(&response, "unavailable");
    assert_has(&response, "the keeper cannot use its store");
    assert_lacks(response, "Paris");

    jetstream.update_stream(usual).await.unwrap();
    let row = stage.config.records(1).await.remove(0);
    assert_eq!(
        (&row["reason"], &row["outputTokens"], stage.config.used("all").await),
        (&json!("unavailable"), &json!(7), 18.0)
    );
}

#[tokio::test]
async fn a_row_that_waits_in_a_keeper_outlives_it() {
    let Site { mut stage, worker: _worker, nats } =
        Site::start(Store::JetStream, "sampling: auto, timeout: 2s", ECHO).await;
    assert_answered(&stage.sampled(prompt("hi")).await, &echoed("hi"));
    let jetstream = async_nats::jetstream::new(nats.as_ref().unwrap().client().await);
    let usual = jetstream.get_stream("SLUICE_LOG").await.unwrap().cached_info().config.clone();
    let failing = async_nats::jetstream::stream::Config { max_message_size: 1, ..usual.clone() };
    jetstream.update_stream(failing).await.unwrap();
    assert_refused(&stage.sampled(prompt("hi")).await, "timeout");
    stage.keeper.as_mut().unwrap().process.kill().await;
    jetstream.update_stream(usual).await.unwrap();
    let _keeper = stage.config.serve(&["keeper"]).await;
    assert_eq!(stage.config.records(2).await[1]["reason"], "timeout");
}

#[tokio::test]
async fn a_call_whose_keeper_is_killed_is_made_again_by_the_next_and_charged_for_both() {
    let mut provider = Provider::manual().await;
    let rest =
        format!("models: {{{}}}\nbudgets: [{{name: all, window: month, tokens: 1000}}]", provider.model());
    let Site { mut stage, worker: _worker, nats: _nats } =
        Site::start(Store::JetStream, "sampling: auto", &rest).await;
    let _standby = stage.config.serve(&["keeper"]).await;
    let (_call, first) = (stage.sample(prompt("hi")).await, provider.next().await);
    stage.keeper.as_mut().unwrap().process.kill().await;
    provider.next().await.answer("Paris");
    assert_answered(&stage.server.receive().await.json, "Paris");
    first.aborted().await;
    let row = stage.config.records(1).await.remove(0);
    assert_eq!((&row["outputTokens"], &row["estimated"]), (&json!(100 + 7), &json!(true)));
    assert_eq!(stage.config.used("all").await, row["inputTokens"].as_f64().unwrap() + 107.0);
}

#[tokio::test]
async fn an_answer_does_not_wait_for_its_row_far_beyond_its_deadline() {
    let mut provider = Provider::manual().await;
    let rest = format!("models: {{{}}}", provider.model());
    let Site { mut stage, worker: _worker, nats: _nats } =
        Site::start(Store::JetStream, "sampling: auto, timeout: 5s", &rest).await;
    let _call = stage.sample(prompt("hi")).await;
    let (model_call, began) = (provider.next().await, Instant::now());
    stage.keeper.as_ref().unwrap().process.signal(Signal::SIGSTOP);
    model_call.answer("Paris");
    assert_refused(&stage.server.receive().await.json, "unavailable");
    // With a later deadline it waits for 15 s.
    assert!(began.elapsed() < Duration::from_secs(12), "{:?}", began.elapsed());
}

#[tokio::test]
async fn the_request_of_a_sidecar_that_crashed_stays_spent_and_gets_a_row() {
    let mut provider = Provider::manual().await;
    let rest =
        format!("models: {{{}}}\nbudgets: [{{name: all, window: month, tokens: 1000}}]", provider.model());
    let mut site = Site::start(Store::Sqlite, "sampling: auto, timeout: 5s", &rest).await;
    let _call = site.stage.sample(prompt("hi")).await;
    let _under_way = provider.next().await;
    site.restart().await;
    let row = site.stage.config.records(1).await.remove(0);
    assert_eq!(
        (&row["reason"], &row["estimated"], &row["model"]),
        (&json!("lost"), &json!(true), &json!("small"))
    );
    assert_eq!(site.stage.config.used("all").await, row["inputTokens"].as_f64().unwrap() + 100.0);
}

#[tokio::test]
async fn a_server_that_floods_loses_no_row_and_holds_up_no_other() {
    const FLOOD: usize = 40_000;
    let (mut noisy, quiet) = (Server::start(Transport::Stdio).await, Server::start(Transport::Http).await);
    let config =
        Config::new(&Stage::file(&quiet, "sampling: auto", &format!("  noisy: {{{}}}\n{ECHO}", noisy.keys)));
    let mut stage = Stage::with(Transport::Http, quiet, config).await;
    stage.handshake(json!({})).await;
    let _open = tokio::spawn(Agent::http(stage.sluice.url("noisy")).post(modern(call(1))).send());
    let flooding = noisy.receive().await;
    flooding.send(
        (0..FLOOD)
            .map(|id| request(id, "sampling/createMessage", json!({})).to_string())
            .collect::<Vec<_>>()
            .join("\n"),
    );
    for refused in 0..FLOOD {
        assert_refused(&noisy.receive().await.json, "off");
        if refused % 4000 == 0 {
            assert_answered(&stage.sampled(prompt("hi")).await, &echoed("hi"));
        }
    }
    let usage = ["usage", "--since", "1d", "--server", "noisy"];
    eventually("each refusal to count", async || stage.config.json(&usage).await[0]["refused"] == FLOOD)
        .await;
}
