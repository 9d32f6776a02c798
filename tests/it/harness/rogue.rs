//! A client that has a sidecar's rights, and sends the keeper whatever the test likes.

use std::time::Duration;

use async_nats::Client;
use futures::StreamExt;
use serde_json::{Value, json};
use sluice::domain::{Door, Mode, Row, Who};
use tokio::time::{interval, timeout};

use super::messages::{prompt, with};

/// Of a keeper that says nothing.
const SILENCE: Duration = Duration::from_secs(10);

/// An agent of the namespace `support`.
#[derive(Clone)]
pub(crate) struct Rogue {
    pub(crate) client: Client,
    pub(crate) agent: &'static str,
}

/// A request of `support/other`, as it claims, under the loosest rules that can be written.
pub(crate) fn submission(text: &str) -> Value {
    let name = |text: &str| text.parse().unwrap();
    let who = Who { namespace: name("support"), agent: name("other"), server: name("open") };
    let rules = json!({
        "mode": "auto", "maxTokens": 100_000, "timeout": {"secs": 86_400, "nanos": 0},
        "models": ["small"], "approvers": [], "reviewers": [], "allow": ["tools", "images", "audio"],
        "isScreened": false,
    });
    json!({
        "row": Row::new(who, Door::Request, Mode::Auto), "repeats": 0, "rules": rules, "origins": [{"tool": "work"}],
        "prompt": with(prompt(text), json!({"maxTokens": 100_000})),
    })
}

impl Rogue {
    pub(crate) fn reply_subject(&self) -> String {
        format!("sluice.reply.support.{}.keeper.{}", self.agent, rand::random::<u64>())
    }

    pub(crate) fn keeper_subject(&self) -> String {
        format!("sluice.keeper.support.{}", self.agent)
    }

    pub(crate) async fn run_subject(&self, verb: &str, server: &str) -> String {
        let leader = self.ask(json!("leader")).await;
        let keeper = leader["Ok"]["leader"].as_str().unwrap_or("none");
        format!("sluice.run.{keeper}.{verb}.support.{}.{server}", self.agent)
    }

    pub(crate) async fn send(&self, subject: &str, reply_to: &str, payload: &Value) {
        let (subject, reply_to) = (subject.to_owned(), reply_to.to_owned());
        self.client.publish_with_reply(subject, reply_to, payload.to_string().into()).await.unwrap();
    }

    /// The keeper's reply, or null.
    pub(crate) async fn ask(&self, request: Value) -> Value {
        let reply_to = self.reply_subject();
        let mut replies = self.client.subscribe(reply_to.clone()).await.unwrap();
        self.send(&self.keeper_subject(), &reply_to, &request).await;
        let reply = timeout(SILENCE, replies.next()).await.ok().flatten();
        reply.and_then(|reply| serde_json::from_slice(&reply.payload).ok()).unwrap_or_default()
    }

    /// How it ended: `answered`, the reason of its refusal, or else the keeper's last word.
    pub(crate) async fn submit(&self, server: &str, submission: Value) -> String {
        self.submit_under(&self.reply_subject(), server, submission).await
    }

    pub(crate) async fn submit_under(&self, reply_to: &str, server: &str, submission: Value) -> String {
        let mut events = self.client.subscribe(reply_to.to_owned()).await.unwrap();
        let (subject, mut polls) =
            (self.run_subject("submit", server).await, interval(Duration::from_secs(1)));
        self.send(&subject, reply_to, &json!({"submission": submission, "can": []})).await;
        polls.reset();
        let poll = async {
            loop {
                polls.tick().await;
                self.send(&subject.replace(".submit.", ".update."), reply_to, &json!({"poll": 0})).await;
            }
        };
        let end = async {
            while let Ok(Some(event)) = timeout(SILENCE, events.next()).await {
                let event: Value = serde_json::from_slice(&event.payload).unwrap_or_default();
                match &event["finished"]["outcome"] {
                    _ if event["waiting"].is_object() => {}
                    Value::Null => return event.to_string(),
                    outcome => return outcome["Err"]["reason"].as_str().unwrap_or("answered").into(),
                }
            }
            "silence".into()
        };
        tokio::select! {
            end = end => end,
            () = poll => unreachable!(),
        }
    }
}
