//! Sluice's parts on core NATS: the worker protocol, as `docs/workers.md` gives it, and the keeper's own.
//!
//! There is no JetStream queue, on purpose: it would store prompts, and pay for jobs that nobody waits
//! for any more. The waiting pipeline is the only arbiter.

mod backlog;
mod connect;
mod election;
mod hedge;
mod keeper;
mod offer;
mod reviews;
mod runs;
mod serve;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use connect::{connect, hosts, is_connected, probe};
pub use election::Election;
pub use keeper::{control_changes, keeper, serve_keeper};
pub use offer::{approvers, is_served, workers};
pub use reviews::{PendingDecision, serve_reviews};
pub use runs::{RemotePipeline, serve_pipeline};
pub use serve::{AckError, Execution, JobMemory, Worker};

/// How often a worker says that it is still at work, and how long an offer stands.
const HEARTBEAT: Duration = Duration::from_secs(2);
const TRACEPARENT: &str = "traceparent";
/// A header on the pipeline's first answer about a job, so that only one console calls its webhook.
const FIRST: &str = "Sluice-First";

/// A reply that is not the job's result.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
enum JobStatus {
    Working,
    Busy,
    /// The result is over the broker's `max_payload`.
    TooLarge,
}

/// The pipeline's answer to a reply that was sent as a request.
#[derive(Serialize, Deserialize)]
struct Ack {
    ok: bool,
}

fn encode(message: &impl Serialize) -> bytes::Bytes {
    // Only a map with keys that are not strings can fail, and no message has one.
    serde_json::to_vec(message).unwrap_or_default().into()
}
