//! Consoles on NATS that die, restart and join, and the webhook that they share.

use futures::{FutureExt, StreamExt};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::fixture::{ConsoleApi, ConsoleFixture, FORMS, Form, USERS, allow};
use crate::harness::messages::*;
use crate::harness::provider::Provider;
use crate::harness::{assert_has, assert_lacks, eventually, within};

const MANY: usize = 200;

fn ids(reviews: &[Value]) -> std::collections::BTreeSet<&str> {
    reviews.iter().map(|review| review["id"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_console_that_joins_or_restarts_is_offered_all_that_waits() {
    let mut fixture = ConsoleFixture::open(Form::OverNats, "maxPerCall: 200").await;
    let call = fixture.send(call(1)).await;
    (0..MANY).for_each(|id| call.send(sample(id, "hi")));
    let before = fixture.api.waiting(MANY).await;

    // The first console keeps them from lapsing, so only the announcement can bring them here.
    let mut joined = fixture.config.serve(&["console"]).await;
    assert_eq!(ids(&ConsoleApi::at(&joined.process).await.waiting(MANY).await), ids(&before));

    let watcher = fixture.nats.as_ref().unwrap().client().await;
    let mut offers = watcher.subscribe("sluice.review.console.>").await.unwrap();
    joined.process.kill().await;
    fixture.console.as_mut().unwrap().process.kill().await;
    // Each is offered again once the keeper has given up on the dead consoles.
    let mut given_up = std::collections::HashSet::new();
    while given_up.len() < MANY {
        let offer: Value =
            serde_json::from_slice(&within("an offer", offers.next()).await.unwrap().payload).unwrap();
        given_up.insert(offer["id"].to_string());
    }
    drop(offers);

    let restarted = fixture.config.serve(&["console"]).await;
    let api = ConsoleApi::at(&restarted.process).await;
    let after = api.waiting(MANY).await;
    assert_eq!(ids(&after), ids(&before));
    let earlier = before.iter().find(|review| review["id"] == after[0]["id"]).unwrap();
    assert_eq!(after[0]["since"], earlier["since"]);
    assert_eq!(api.decide(&after[0], allow()).await, 200);
    assert_answered(&fixture.response().await, &echoed("hi"));
}

#[tokio::test]
async fn a_review_outlives_the_broker() {
    let mut fixture = ConsoleFixture::open(Form::OverNats, "").await;
    let _call = fixture.sample(prompt("hi")).await;
    let review = fixture.api.next().await;
    fixture.nats.as_mut().unwrap().process.kill().await;
    assert_eq!(fixture.api.decide(&review, allow()).await, 504);
    fixture.nats.as_mut().unwrap().restart().await;
    fixture.sluice.process.lines_with("connected to NATS", 2).await;
    assert_still_deniable(&mut fixture, &review).await;
}

#[tokio::test]
async fn a_decision_that_a_frozen_keeper_does_not_confirm_does_not_count_later() {
    let mut fixture = ConsoleFixture::open(Form::OverNats, "").await;
    let _call = fixture.sample(prompt("hi")).await;
    let review = fixture.api.next().await;
    fixture.keeper.as_ref().unwrap().process.signal(Signal::SIGSTOP);
    assert_eq!(fixture.api.decide(&review, allow()).await, 504);
    fixture.keeper.as_ref().unwrap().process.signal(Signal::SIGCONT);
    assert_still_deniable(&mut fixture, &review).await;
}

/// The test is the keeper here. It has the decision, so it may have acted on it.
#[tokio::test]
async fn a_decision_that_arrived_unconfirmed_is_never_said_not_to_have_counted() {
    let fixture = ConsoleFixture::open(Form::OverNats, "").await;
    let keeper = fixture.nats.as_ref().unwrap().client().await;
    // The second's deadline passes while the console waits for the confirmation.
    for (id, timeout_ms) in [("patient", 60_000), ("hurried", 1900)] {
        let reply_to = format!("sluice.reply.support.triage.review.console.{id}");
        let mut replies = keeper.subscribe(reply_to.clone()).await.unwrap();
        let who =
            json!({"namespace": "support", "agent": "triage", "server": "docs", "tool": "", "model": "echo"});
        let job = with(who, json!({"v": 1, "id": id, "timeoutMs": timeout_ms, "request": prompt("hi")}));
        let subject = "sluice.review.console.support.triage.docs";
        keeper.publish_with_reply(subject, reply_to, job.to_string().into()).await.unwrap();
        let swallow_the_decision = async {
            while let Some(reply) =
                replies.next().await.filter(|reply| reply.payload == r#"{"status":"working"}"#)
            {
                keeper.publish(reply.reply.unwrap(), r#"{"ok":true}"#.into()).await.unwrap();
            }
        };
        let decide = async {
            let is_shown =
                async || fixture.api.call("GET", &format!("reviews/{id}"), Value::Null).await.0 == 200;
            eventually("the review", is_shown).await;
            fixture.api.decide(&job, allow()).await
        };
        assert_eq!(tokio::join!(within("the decision", swallow_the_decision), decide).1, 504, "{id}");
    }
}

/// The test is a console here, with both decisions on their way before the keeper has read either.
#[tokio::test]
async fn a_decision_that_crosses_the_winning_one_is_told_that_it_lost() {
    let mut fixture = ConsoleFixture::open(Form::OverNats, "").await;
    let mut console = fixture.nats.as_ref().unwrap().worker("sluice.review.console.>").await;
    let _call = fixture.sample(prompt("hi")).await;
    let (offer, client) = (console.next().await, fixture.nats.as_ref().unwrap().client().await);
    let decide = async |decision: Value| {
        client.request(offer.reply_to.clone(), decision.to_string().into()).await.unwrap().payload
    };
    let (first, second) = tokio::join!(biased; decide(json!({"decision": "deny"})), decide(allow()));
    assert_eq!([first, second], [r#"{"ok":true}"#, r#"{"ok":false}"#]);
    assert_refused(&fixture.response().await, "denied");
}

async fn assert_still_deniable(fixture: &mut ConsoleFixture, review: &Value) {
    let deny = async || fixture.api.decide(review, json!({"decision": "deny"})).await == 200;
    eventually("the review to be back", deny).await;
    assert_refused(&fixture.response().await, "denied");
}

#[tokio::test]
async fn a_check_finds_the_console_and_puts_nothing_in_its_inbox() {
    let fixture = ConsoleFixture::open(Form::OverNats, "").await;
    let before = fixture.api.ok("GET", "inbox", Value::Null).await;
    assert_has(fixture.config.run(&["status"]).await.stdout, "approver console: a worker answers");
    assert_eq!(fixture.api.ok("GET", "inbox", Value::Null).await, before);
}

#[tokio::test]
async fn the_webhook_hears_of_each_request_once_with_a_link_and_no_content() {
    for form in FORMS {
        let mut chat = Provider::manual().await;
        let mut fixture =
            ConsoleFixture::with(form, "", &format!("{USERS}, webhook: '{}/hook'", chat.url)).await;
        let call = fixture.send(request(1, "tools/call", json!({"name": "<!channel>"}))).await;
        let mut replicas = Vec::new();
        for id in 1..=2 {
            call.send(sample(id, "private words"));
            let message = chat.next().await;
            let review = fixture.api.waiting(id).await.pop().unwrap();
            let text = message.sent.body["text"].as_str().unwrap();
            assert_has(text, "server `docs` of agent `support/triage` is waiting");
            assert_has(text, &format!("/#inbox/{}", review["id"].as_str().unwrap()));
            ["private", "channel", "0123456789abcdef"]
                .iter()
                .for_each(|part| assert_lacks(&message.sent.body, part));
            message.respond(200, json!({}));
            if form == Form::OverNats {
                let replica = fixture.config.serve(&["console"]).await;
                ConsoleApi::at(&replica.process).await.waiting(id).await;
                replicas.push(replica);
            }
        }
        assert!(chat.next().now_or_never().is_none());
    }
}
