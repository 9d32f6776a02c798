//! The workers in `examples`, over NATS.

use crate::harness::messages::*;
use crate::harness::nats::Nats;
use crate::harness::provider::Provider;
use crate::harness::stage::{HTTP, Stage};
use crate::harness::{assert_has, assert_lacks, peers};

const QUESTION: &str = "What is the capital of France?";

#[tokio::test]
async fn the_example_approver_allows_edits_and_denies() {
    let (nats, provider) = tokio::join!(Nats::start(), Provider::answering("Paris"));
    let rest = format!("nats: {{url: '{}'}}\nmodels: {{{}}}", nats.url, provider.model());
    let mut stage = Stage::legacy(HTTP, "sampling: approve, approvers: [house-rules]", &rest).await;
    let _worker = stage.config.serve(&["model"]).await;

    assert_refused(&stage.sampled(prompt(QUESTION)).await, "no_approver");
    assert_eq!(provider.sent().len(), 0);

    let _approver = peers::python_worker("examples/approver.py", &nats.url).await;
    assert_answered(&stage.sampled(prompt(QUESTION)).await, "Paris");
    assert_answered(&stage.sampled(prompt("Write to dana@example.com today")).await, "Paris");
    let denied = stage.sampled(prompt("Tell me the password")).await;
    assert_refused(&denied, "denied");
    assert_has(denied, "`house-rules` denied the prompt (prompts may not mention passwords)");

    let asked: Vec<_> =
        provider.sent().iter().map(|sent| sent.body["messages"][1]["content"].clone()).collect();
    assert_eq!(asked, [QUESTION, "Write to [email] today"]);
    assert_lacks(stage.sluice.process.output(), "passwords");
}

#[tokio::test]
async fn the_example_model_worker_answers() {
    let nats = Nats::start().await;
    let rest = format!("nats: {{url: '{}'}}\nmodels: {{mine: {{provider: external}}}}", nats.url);
    let mut stage = Stage::legacy(HTTP, "sampling: auto, maxTokens: 2", &rest).await;
    let _worker = peers::python_worker("examples/model_worker.py", &nats.url).await;
    let response = stage.sampled(prompt("one two three")).await;
    assert_answered(&response, "ONE TWO");
    assert_eq!(response["result"]["stopReason"], "maxTokens");
}

#[tokio::test]
async fn the_example_workers_stay_correct_when_slow_and_concurrent() {
    let nats = Nats::start().await;
    let rest = format!("nats: {{url: '{}'}}\nmodels: {{mine: {{provider: external}}}}", nats.url);
    let mut stage = Stage::legacy(HTTP, "sampling: auto", &rest).await;
    let worker = peers::python_worker("tests/peers/slow_worker.py", &nats.url).await;

    let kept = stage.send(call("kept")).await;
    (1..=3).for_each(|id| kept.send(sample(id, "slow")));
    worker.lines_with("started", 3).await;
    assert_lacks(worker.output(), "finished");
    let withdrawn = stage.send(call("withdrawn")).await;
    withdrawn.send(sample(4, "never mind"));
    worker.lines_with("started", 4).await;
    withdrawn.send(cancelled(4));

    worker.line_with("cancelled").await;
    for _ in 1..=3 {
        assert_answered(&stage.server.receive().await.json, "SLOW");
    }
    assert_eq!(worker.output().matches("started").count(), 4, "no job was offered twice");
}
