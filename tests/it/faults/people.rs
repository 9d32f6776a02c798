//! A person at each console, who decides every review at once. Two on NATS race, and may disagree.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};

use super::journal::{Decision, Journal, STAMP, request_in};
use super::server::MAX_TOKENS;
use crate::approvals::fixture::token;
use crate::harness::http;
use crate::harness::messages::{prompt, with};

const GLANCE: Duration = Duration::from_millis(50);

#[derive(Clone)]
struct Person {
    journal: Arc<Journal>,
    client: reqwest::Client,
    console: String,
    seat: usize,
}

/// Goes on until it is dropped, also while the console is down.
pub(super) async fn attend(journal: Arc<Journal>, console: String, seat: usize) {
    let person = Person { journal, client: http(), console, seat };
    let (mut glances, mut cursor, mut decisions) = (interval(GLANCE), String::from("none"), JoinSet::new());
    glances.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        glances.tick().await;
        let Ok(inbox) = person.news(&cursor).await else { continue };
        cursor = inbox["nextCursor"].as_str().unwrap().into();
        for review in inbox["items"].as_array().unwrap() {
            decisions.spawn(person.clone().decide(review.clone()));
        }
        while decisions.try_join_next().is_some() {}
    }
}

impl Person {
    async fn news(&self, cursor: &str) -> reqwest::Result<Value> {
        let request = self.client.get(format!("{}/api/inbox?cursor={cursor}", self.console));
        request.bearer_auth(token("dana")).send().await?.json().await
    }

    async fn decide(self, review: Value) {
        let text = |key: &str| review[key].as_str().unwrap();
        let number = request_in(text("tool")).unwrap();
        let allows = number % 5 != self.seat;
        let place = self.journal.note(number, |request| {
            request.decisions.push(Decision { review: text("id").into(), allows, status: None });
            request.decisions.len() - 1
        });
        let stamped = prompt(&format!("{} {STAMP}{place}", text("preview")));
        let decision = match allows {
            true => json!({"decision": "allow", "request": with(stamped, json!({"maxTokens": MAX_TOKENS}))}),
            false => json!({"decision": "deny", "reason": text("preview")}),
        };
        let request = self.client.post(format!("{}/api/reviews/{}", self.console, text("id")));
        let response = request.bearer_auth(token("dana")).json(&decision).send().await;
        let status = response.ok().map(|response| response.status().as_u16());
        self.journal.note(number, |request| request.decisions[place].status = status);
    }
}
