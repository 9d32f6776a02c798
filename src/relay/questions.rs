//! Sluice's own requests to a legacy agent. Their ids cannot be guessed and their responses end
//! here, so a server can neither see nor answer them.

use std::collections::HashMap;
use std::mem::DropGuard;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::output::{Outbox, Output};
use super::session::Session;
use crate::domain::{AskError, AskKind, Question, Reply};
use crate::mcp::{Frame, Id, Kind, Method, build, json};

const PREFIX: &str = "sluice-ask-";

/// A key for a question of Sluice's own, in any era.
pub(super) fn new_key() -> String {
    format!("{PREFIX}{}", build::token())
}

pub(super) fn method(kind: AskKind) -> Method {
    if kind == AskKind::Form { Method::Elicit } else { Method::CreateMessage }
}

pub(super) fn is_own(key: &str) -> bool {
    key.starts_with(PREFIX)
}

#[derive(Default)]
pub(super) struct Questions(Mutex<HashMap<String, oneshot::Sender<Frame>>>);

impl Questions {
    /// Dropping the future withdraws the question.
    pub(super) async fn ask(&self, ask: Question, out: Outbox) -> Result<Reply, AskError> {
        let (sender, response) = oneshot::channel();
        let key = new_key();
        self.0.lock().insert(key.clone(), sender);
        let _withdraw = DropGuard::new(&key, |key| {
            if self.0.lock().remove(key).is_some() {
                out.try_send(Output::Event(build::cancelled(&json::quote(key)).into()));
            }
        });
        let request = build::request(&json::quote(&key), method(ask.kind), &ask.params);
        if !out.send(Output::Event(request.into())).await {
            return Err(AskError::Unable);
        }
        let response = response.await.map_err(|_| AskError::Abandoned)?;
        response
            .body()
            .filter(|_| response.kind() == Kind::Result)
            .map(|result| Reply(result.into()))
            .ok_or(AskError::Refused)
    }

    /// Says whether the message is a response to Sluice, however late.
    pub(super) fn answer(&self, message: &Frame) -> bool {
        let Id::Text(key) = message.id() else { return false };
        if !message.is_response() || !is_own(&key) {
            return false;
        }
        if let Some(waiting) = self.0.lock().remove(&key) {
            let _ = waiting.send(message.clone());
        }
        true
    }
}

impl Session {
    /// Says whether the agent has a stream to be pinged on. Its response counts as a sign of life.
    pub(super) fn ping_agent(&self) -> bool {
        let ping = build::request(&json::quote(&new_key()), Method::Ping, "{}");
        self.any_outbox().is_some_and(|out| out.try_send(Output::Event(ping.into())))
    }
}
