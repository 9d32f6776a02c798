//! The one path from a request to an answer or a refusal. It knows no transport.

mod content;
mod model_call;
mod passage;
mod review;
mod user;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::passage::Passage;
use crate::config::Live;
use crate::sampling::{Agent, Decision, ModelReply, Name, Outcome, Reason, Refusal, Request, Workers};
use crate::telemetry::Metrics;

pub struct Gate {
    pub config: Live,
    pub namespace: Name,
    pub agent: Name,
    pub approvers: Workers<Decision>,
    pub models: Workers<ModelReply>,
    pub metrics: Metrics,
    pub waiting: Waiting,
}

impl Gate {
    /// Ends by the server's `timeout`. Cancel it by the token and not by dropping it, so that the
    /// request is still recorded.
    pub async fn run(&self, request: Request, agent: &dyn Agent, cancel: CancellationToken) -> Outcome {
        let config = self.config.now();
        let Some(server) = config.servers.get(&request.server) else {
            return Err(Refusal::new(Reason::Off, "this server is no longer configured"));
        };
        let mut passage = Passage::begin(self, &config, &server.rules, &request, agent);
        let deadline = passage.deadline;
        let ended = tokio::select! {
            biased;
            () = cancel.cancelled() => Some(Err(Refusal::new(Reason::Cancelled, "its call ended or was cancelled"))),
            outcome = passage.steps() => Some(outcome),
            () = tokio::time::sleep_until(deadline) => None,
        };
        let outcome = ended.unwrap_or_else(|| Err(passage.timed_out()));
        passage.close(outcome)
    }
}

/// How many requests wait, by server, so that one that floods cannot starve another.
#[derive(Default)]
pub struct Waiting(Mutex<HashMap<Name, Arc<()>>>);

impl Waiting {
    /// A place, which is held for as long as the result is.
    fn enter(&self, server: &Name, limit: u32) -> Result<Arc<()>, Refusal> {
        let place = self.0.lock().entry(server.clone()).or_default().clone();
        if Arc::strong_count(&place) - 1 > limit as usize {
            let cause = format!("{limit} requests of this server are waiting already (limits.waiting)");
            return Err(Refusal::new(Reason::Overloaded, cause));
        }
        Ok(place)
    }
}
