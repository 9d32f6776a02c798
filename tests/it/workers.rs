//! The worker protocol on a real NATS server, with the test as the worker.

use std::convert::identity;

use serde_json::{Value, json};

use crate::harness::messages::*;
use crate::harness::nats::Nats;
use crate::harness::provider::Provider;
use crate::harness::sluice::Sluice;
use crate::harness::stage::{HTTP, Stage};
use crate::harness::{assert_has, assert_lacks, eventually};

/// A legacy session of `support/triage`, whose model `mine` is the test's to serve.
pub(crate) async fn stage(nats: &Nats, rules: &str) -> Stage {
    stage_with(nats, rules, "mine: {provider: external}").await
}

pub(crate) async fn stage_with(nats: &Nats, rules: &str, models: &str) -> Stage {
    Stage::legacy(
        HTTP,
        rules,
        &format!("namespace: support\nagent: triage\nnats: {{url: '{}'}}\nmodels: {{{models}}}", nats.url),
    )
    .await
}

fn allow() -> Value {
    json!({"decision": "allow"})
}

#[tokio::test]
async fn a_job_has_the_documented_subject_and_shape() {
    let nats = Nats::start().await;
    let (mut stage, mut worker) =
        (stage(&nats, "sampling: auto").await, nats.worker("sluice.model.mine.>").await);
    let traceparent = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";
    let call = stage
        .send(request(1, "tools/call", json!({"name": "a.b *", "_meta": {"traceparent": traceparent}})))
        .await;
    call.send(sample(1, "hi"));
    let offer = worker.next().await;
    assert_eq!(offer.subject.as_str(), "sluice.model.mine.support.triage.docs");
    assert!(offer.reply_to.starts_with("sluice.reply.support.triage.model."));
    assert_eq!(offer.traceparent.as_deref(), Some(traceparent));
    let job = &offer.job;
    assert!((290_000..=300_000).contains(&job["timeoutMs"].as_u64().unwrap()));
    let request =
        with(prompt("hi"), json!({"systemPrompt": job["request"]["systemPrompt"].as_str().unwrap()}));
    let expected = json!({"v": 1, "id": job["id"], "namespace": "support", "agent": "triage", "server": "docs", "tool": "a.b *", "model": "mine", "timeoutMs": job["timeoutMs"], "request": request});
    assert_eq!(*job, expected);

    assert!(offer.working().await);
    let parts = json!([{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]);
    assert!(offer.reply(json!({"answer": {"content": parts}})).await);
    assert_eq!(
        stage.server.receive().await.json["result"],
        json!({"role": "assistant", "content": {"type": "text", "text": "one\ntwo"}, "model": "mine"})
    );
    assert!(!offer.answer("too late").await);
}

#[tokio::test]
async fn a_busy_worker_is_offered_the_same_job_again() {
    let nats = Nats::start().await;
    let (mut stage, mut worker) = (stage(&nats, "sampling: auto").await, nats.worker("sluice.model.>").await);
    let _call = stage.sample(prompt("hi")).await;
    let first = worker.next().await;
    first.tell(json!({"status": "busy"})).await;
    let second = worker.next().await;
    assert_eq!(first.job["id"], second.job["id"]);
    assert!(!first.working().await, "the first offer is withdrawn");
    assert!(second.answer("Paris").await);
    assert_answered(&stage.server.receive().await.json, "Paris");
}

#[tokio::test]
async fn a_workers_error_or_nonsense_is_a_refusal_that_does_not_quote_it() {
    let nats = Nats::start().await;
    let (mut stage, mut worker) = (stage(&nats, "sampling: auto").await, nats.worker("sluice.model.>").await);
    let image = json!({"answer": {"content": {"type": "image", "data": "leak", "mimeType": "image/png"}}});
    for reply in [json!({"error": "key sk-leak is bad"}), json!({"leak": 1}), json!("leak"), image] {
        let call = stage.sample(prompt("hi")).await;
        worker.next().await.tell(reply).await;
        let response = stage.server.receive().await.json;
        assert_refused(&response, "model_error");
        assert_lacks(format!("{response}{}", stage.sluice.process.output()), "leak");
        stage.finish(call).await;
    }
}

#[tokio::test]
async fn approvers_take_turns_and_each_sees_the_last_ones_edit() {
    let nats = Nats::start().await;
    let mut stage =
        stage(&nats, "sampling: approve, maxTokens: 200, approvers: [first, second], reviewers: [last]")
            .await;
    let (mut reviews, mut model) =
        (nats.worker("sluice.review.>").await, nats.worker("sluice.model.>").await);
    let _call = stage.sample(prompt("original")).await;

    let first = reviews.next().await;
    assert_eq!(first.subject.as_str(), "sluice.review.first.support.triage.docs");
    assert!(first.reply_to.starts_with("sluice.reply.support.triage.review.first."));
    assert_eq!((&first.job["stage"], &first.job["request"]), (&json!("prompt"), &prompt("original")));
    first.tell(json!({"decision": "escalate", "to": "person", "reason": "looks odd"})).await;

    let person = reviews.next().await;
    assert_eq!((person.subject.split('.').nth(2), &person.job["why"]), (Some("person"), &json!("looks odd")));
    person.tell(json!({"decision": "allow", "by": "dana", "request": with(prompt("edited"), json!({"maxTokens": 9999}))})).await;

    let second = reviews.next().await;
    assert_eq!(second.job["request"], with(prompt("edited"), json!({"maxTokens": 200})));
    assert_ne!(second.job["id"], first.job["id"]);
    second.tell(allow()).await;

    let job = model.next().await;
    assert_eq!(job.job["request"]["messages"], prompt("edited")["messages"]);
    job.answer("raw").await;

    let last = reviews.next().await;
    assert_eq!(
        (&last.job["stage"], &last.job["answer"]["content"]["text"]),
        (&json!("answer"), &json!("raw"))
    );
    assert!(!second.reply(allow()).await, "a late decision on the prompt does not decide the answer");
    last.tell(json!({"decision": "allow", "answer": {"content": {"type": "text", "text": "polished"}}}))
        .await;
    let response = stage.server.receive().await.json;
    assert_answered(&response, "polished");
    assert_eq!(response["result"]["model"], "test");
}

#[tokio::test]
async fn nothing_but_an_explicit_allow_reaches_the_model() {
    let (nats, provider) = tokio::join!(Nats::start(), Provider::answering("Paris"));
    let mut stage = stage_with(&nats, "sampling: approve, approvers: [gate]", &provider.model()).await;
    let (_worker, mut reviews) = (stage.config.serve(&["model"]).await, nats.worker("sluice.review.>").await);
    let with_image = json!({"messages": [{"role": "user", "content": {"type": "image", "data": "", "mimeType": "image/png"}}], "maxTokens": 5});
    for (reply, reason) in [
        (json!({"decision": "deny"}), "denied"),
        (json!({"decision": "Allow!"}), "denied"),
        (json!({"ok": true}), "denied"),
        (json!({"decision": "escalate"}), "denied"),
        (json!({"decision": "escalate", "to": "a.>"}), "denied"),
        (json!({"decision": "allow", "request": with_image}), "content"),
        (json!({"decision": "allow", "request": "x"}), "invalid"),
    ] {
        let call = stage.sample(prompt("hi")).await;
        let offer = reviews.next().await;
        // What a stream that covers the subject would send first.
        offer.tell(json!({"stream": "ALL", "seq": 1})).await;
        offer.tell(reply).await;
        assert_refused(&stage.server.receive().await.json, reason);
        stage.finish(call).await;
    }
    assert_eq!(provider.sent().len(), 0);
}

#[tokio::test]
async fn a_reviewer_can_withhold_an_answer() {
    let nats = Nats::start().await;
    let mut stage = stage_with(&nats, "sampling: auto, reviewers: [last]", "echo: {provider: echo}").await;
    let (_worker, mut reviews) = (stage.config.serve(&["model"]).await, nats.worker("sluice.review.>").await);
    let _call = stage.sample(prompt("withheld")).await;
    reviews.next().await.tell(json!({"decision": "deny", "reason": "no"})).await;
    let response = stage.server.receive().await.json;
    assert_refused(&response, "answer_denied");
    assert_lacks(response, "withheld");
}

#[tokio::test]
async fn a_worker_starts_no_job_that_has_ended_and_says_busy_when_full() {
    let (nats, mut provider) = tokio::join!(Nats::start(), Provider::manual());
    let model = provider.model().replace('}', ", concurrency: 1}");
    let mut stage = stage_with(&nats, "sampling: auto", &model).await;
    let _worker = stage.config.serve(&["model"]).await;
    let job = json!({"v": 1, "id": "x", "namespace": "a", "agent": "b", "server": "c", "tool": "", "model": "small", "timeoutMs": 60000, "request": prompt("ended")});
    let client = nats.client().await;
    client
        .publish_with_reply("sluice.model.small.a.b.c", "sluice.reply.a.b.model.gone", job.to_string().into())
        .await
        .unwrap();
    client.request("nobody", "".into()).await.unwrap_err();

    let call = stage.sample(prompt("first")).await;
    let first = provider.next().await;
    assert_has(&first.sent.body, "first");
    let mut busy = nats.worker("sluice.reply.support.triage.model.*").await;
    call.send(sample("second", "second"));
    busy.until(r#"{"status":"busy"}"#).await;
    first.answer("one");
    assert_answered(&stage.server.receive().await.json, "one");
    provider.next().await.answer("two");
    assert_answered(&stage.server.receive().await.json, "two");
    assert_eq!(provider.sent().len(), 2);
}

#[tokio::test]
async fn a_job_or_an_answer_over_max_payload_is_refused_naming_that_limit() {
    let (nats, mut provider) = tokio::join!(Nats::with("max_payload: 65536"), Provider::manual());
    let mut stage = stage_with(&nats, "sampling: auto", &provider.model()).await;
    let _worker = stage.config.serve(&["model"]).await;
    let large = "x".repeat(70_000);
    let of_job = stage.sampled(prompt(&large)).await;
    let _call = stage.sample(prompt("hi")).await;
    provider.next().await.answer(&large);
    for response in [of_job, stage.server.receive().await.json] {
        assert_refused(&response, "too_large");
        assert_has(response, "max_payload of 65536 bytes");
    }
}

#[tokio::test]
async fn only_the_model_worker_needs_the_key_and_the_broker_may_want_a_password() {
    let (nats, provider) = tokio::join!(
        Nats::with("authorization { user: sluice, password: \"p@ss/word\" }"),
        Provider::answering("Paris")
    );
    let model = provider.model().replace('}', ", apiKey: '${MODEL_KEY}'}");
    let rest =
        format!("nats: {{url: '{}', user: sluice, password: 'p@ss/word'}}\nmodels: {{{model}}}", nats.url);
    let mut stage = Stage::legacy(HTTP, "sampling: auto", &rest).await;
    assert_has(
        stage.config.run(&["serve", "model"]).await.stderr,
        "models.small: apiKey: the environment variable MODEL_KEY is not set",
    );
    let url = nats.url.replace("//", "//sluice:p%40ss%2Fword@");
    let config = crate::harness::sluice::Config::new(&format!("nats: {{url: '{url}'}}\nmodels: {{{model}}}"));
    let worker = Sluice::start(config.command(&["serve", "model"]).env("MODEL_KEY", "sk-test\n")).await;
    assert_answered(&stage.sampled(prompt("hi")).await, "Paris");
    assert_eq!(provider.sent()[0].headers["authorization"], "Bearer sk-test");
    assert_lacks(worker.process.output(), "word");
}

#[tokio::test]
async fn ordinary_traffic_flows_while_the_broker_is_down_and_sampling_returns_with_it() {
    let mut nats = Nats::start().await;
    let mut stage = stage_with(&nats, "sampling: auto", "echo: {provider: echo}").await;
    let worker = stage.config.serve(&[]).await;
    assert_eq!(worker.admin("/readyz").await.status(), 200);
    nats.process.kill().await;
    eventually("the loss to show", async || stage.sluice.metric("sluice_broker_connected", &[]).await == 0.0)
        .await;
    eventually("readiness to end", async || worker.admin("/readyz").await.status() == 503).await;
    stage.assert_quiet(identity).await;
    let response = stage.sampled(prompt("hi")).await;
    assert_refused(&response, "unavailable");
    assert_has(response, "not connected to its NATS broker");
    nats.restart().await;
    assert_answered(&stage.sampled(prompt("hi")).await, &echoed("hi"));
}
