//! Workers that are absent, frozen or killed.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::assert_has;
use crate::harness::messages::*;
use crate::harness::nats::Nats;
use crate::harness::provider::Provider;
use crate::workers::{stage, stage_with};

#[tokio::test]
async fn an_absent_worker_is_named() {
    let nats = Nats::start().await;
    let response = stage(&nats, "sampling: auto").await.sampled(prompt("hi")).await;
    assert_refused(&response, "no_worker");
    assert_has(response, "no worker for model `mine` is running");
}

#[tokio::test]
async fn an_offer_that_nobody_takes_is_withdrawn_and_repeated() {
    let nats = Nats::start().await;
    let (mut stage, mut worker) = (stage(&nats, "sampling: auto").await, nats.worker("sluice.model.>").await);
    let _call = stage.sample(prompt("hi")).await;
    let (slept_through, repeated) = (worker.next().await, worker.next().await);
    assert_eq!(slept_through.job["id"], repeated.job["id"]);
    assert!(!slept_through.working().await);
    assert!(repeated.answer("Paris").await);
    assert_answered(&stage.server.receive().await.json, "Paris");
}

#[tokio::test]
async fn a_job_whose_worker_is_killed_waits_for_another() {
    let (nats, mut provider) = tokio::join!(Nats::start(), Provider::manual());
    let mut stage = stage_with(&nats, "sampling: auto", &provider.model()).await;
    let mut worker = stage.config.serve(&["model"]).await;
    let _call = stage.sample(prompt("hi")).await;
    let _first = provider.next().await;
    worker.process.kill().await;
    let _second_worker = stage.config.serve(&["model"]).await;
    provider.next().await.answer("Paris");
    assert_answered(&stage.server.receive().await.json, "Paris");
}

#[tokio::test]
async fn a_job_whose_only_worker_is_killed_ends_at_its_deadline_naming_the_cause() {
    let (nats, mut provider) = tokio::join!(Nats::start(), Provider::manual());
    let mut stage = stage_with(&nats, "sampling: auto, timeout: 12s", &provider.model()).await;
    let mut worker = stage.config.serve(&["model"]).await;
    let _call = stage.sample(prompt("hi")).await;
    let _taken = provider.next().await;
    worker.process.kill().await;
    let response = stage.server.receive().await.json;
    assert_refused(&response, "timeout");
    assert_has(response, "model `small`, whose worker took the job and went silent");
}

#[tokio::test]
async fn a_model_job_is_taken_three_times_at_most() {
    let nats = Nats::start().await;
    let (mut stage, mut worker) = (stage(&nats, "sampling: auto").await, nats.worker("sluice.model.>").await);
    let _call = stage.sample(prompt("hi")).await;
    for _ in 0..3 {
        assert!(worker.next().await.working().await);
    }
    let response = stage.server.receive().await.json;
    assert_refused(&response, "model_error");
    assert_has(response, "3 workers in turn took the job and went silent");
}

#[tokio::test]
async fn a_review_whose_approver_goes_silent_is_offered_again() {
    let nats = Nats::start().await;
    let mut stage = stage(&nats, "sampling: approve, approvers: [gate]").await;
    let mut reviews = nats.worker("sluice.review.>").await;
    let _call = stage.sample(prompt("hi")).await;
    let first = reviews.next().await;
    assert!(first.working().await);
    let second = reviews.next().await;
    assert_eq!(first.job["id"], second.job["id"]);
    assert!(!first.reply(json!({"decision": "allow"})).await);
    assert!(second.reply(json!({"decision": "deny"})).await);
    assert_refused(&stage.server.receive().await.json, "denied");
}

#[tokio::test]
async fn a_worker_aborts_a_job_that_is_withdrawn_and_finishes_one_at_sigterm() {
    let (nats, mut provider) = tokio::join!(Nats::start(), Provider::manual());
    let mut stage = stage_with(&nats, "sampling: auto", &provider.model()).await;
    let mut worker = stage.config.serve(&["model"]).await;
    let call = stage.sample(prompt("kept")).await;
    let kept = provider.next().await;
    call.send(sample("withdrawn", "withdrawn"));
    let withdrawn = provider.next().await;
    worker.process.signal(Signal::SIGTERM);
    call.send(cancelled("withdrawn"));
    withdrawn.aborted().await;
    kept.answer("Paris");
    assert_answered(&stage.server.receive().await.json, "Paris");
    assert!(worker.process.exit().await.success());
}
