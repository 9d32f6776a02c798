//! What the pipeline asks of approvers and model workers, and what they reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;

use crate::domain::{Answer, Name, Prompt, Stage, Tokens, Usd, Verdict, Who};

/// Workers of one kind, in this process or behind NATS.
pub type Workers<Reply> = BoxCloneSyncService<Offer, Reply, Undelivered>;

/// A job on its way to whoever serves `to`, a model or an approver.
#[derive(Clone)]
pub struct Offer {
    pub to: Name,
    pub job: Job,
    pub deadline: Instant,
    pub traceparent: Option<String>,
    pub taken: Taken,
    /// Whether a worker had this job before and went silent. Such a job waits for one to come back.
    pub orphaned: bool,
}

impl Offer {
    /// Each job has an id of its own, so that a late reply to one cannot settle another.
    pub fn new(to: Name, who: Who, model: Name, request: Arc<Prompt>, deadline: Instant) -> Self {
        let (id, tool) = (crate::mcp::build::token(), String::new());
        let job = Job {
            v: Job::VERSION,
            id,
            who,
            tool,
            user: None,
            model,
            timeout_ms: 0,
            request,
            stage: None,
            answer: None,
            why: None,
            max_cost_usd: None,
            since: None,
        };
        Self { to, job, deadline, traceparent: None, taken: Taken::default(), orphaned: false }
    }
}

/// Set once a worker may have started, and so may have spent money. It outlives a dropped call.
#[derive(Clone, Default)]
pub struct Taken(Arc<AtomicBool>);

impl Taken {
    pub fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub v: u32,
    pub id: String,
    #[serde(flatten)]
    pub who: Who,
    pub tool: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub model: Name,
    pub timeout_ms: u64,
    pub request: Arc<Prompt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cost_usd: Option<Usd>,
    /// When a review began to wait. Consoles keep no state, so they cannot know.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<jiff::Timestamp>,
}

impl Job {
    pub const VERSION: u32 = 1;
}

/// An approver's final reply. Edits stay JSON until the gate has checked them.
#[derive(Serialize, Deserialize)]
pub struct Decision {
    pub decision: Verdict,
    pub request: Option<Box<RawValue>>,
    pub answer: Option<Box<RawValue>>,
    pub reason: Option<String>,
    pub to: Option<Name>,
    pub by: Option<String>,
    /// From the screen: its rules that matched. If it denies, those that did so come first.
    #[serde(rename = "screenRules", skip_serializing_if = "Option::is_none")]
    pub rules: Option<Vec<Name>>,
}

impl From<Verdict> for Decision {
    fn from(decision: Verdict) -> Self {
        Self { decision, request: None, answer: None, reason: None, to: None, by: None, rules: None }
    }
}

/// A model worker's final reply.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum ModelReply {
    Failed(Failure),
    Done(Completion),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// Any worker may write anything here, so Sluice neither logs it nor passes it on.
    pub error: String,
    #[serde(default)]
    pub kind: FailureKind,
    /// Unless a worker is sure that it was not, the call is charged its worst case.
    #[serde(default = "may_be_billed")]
    pub billed: bool,
    /// What a billed call used, if the provider said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

impl Failure {
    pub fn unbilled(kind: FailureKind, error: impl Into<String>) -> Self {
        Self { error: error.into(), kind, billed: false, usage: None }
    }

    pub fn billed(kind: FailureKind, error: impl Into<String>) -> Self {
        Self { billed: true, ..Self::unbilled(kind, error) }
    }
}

fn may_be_billed() -> bool {
    true
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FailureKind {
    Unreachable,
    Credentials,
    UnknownModel,
    RateLimit,
    BadRequest,
    Provider,
    #[default]
    #[serde(other)]
    Other,
}

impl FailureKind {
    /// What an MCP server may know.
    pub fn for_server(self) -> &'static str {
        match self {
            Self::Unreachable => "its provider cannot be reached",
            Self::Credentials | Self::UnknownModel => "it is not set up correctly, as Sluice's log explains",
            Self::RateLimit => "its provider is over capacity or over a rate limit",
            Self::BadRequest => "its provider rejected the request",
            Self::Provider => "its provider reported an error",
            Self::Other => "its worker reported an error",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Completion {
    pub answer: Answer,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// Input includes cached tokens, and output includes reasoning. Unknown is not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached_input_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audio_input_tokens: Option<u64>,
}

impl Usage {
    pub fn is_exact(&self) -> bool {
        self.input_tokens.is_some() && self.output_tokens.is_some()
    }

    pub fn or(&self, worst: Tokens) -> Tokens {
        Tokens {
            input: self.input_tokens.unwrap_or(worst.input),
            output: self.output_tokens.unwrap_or(worst.output),
            cached: self.cached_input_tokens.unwrap_or(0),
            cache_write: self.cache_write_tokens.unwrap_or(0),
            audio: self.audio_input_tokens.unwrap_or(worst.audio),
        }
    }
}

/// Why an offer got no final reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Undelivered {
    /// Nobody serves that name.
    NoWorker,
    /// The worker that took the job went silent.
    Lost,
    /// The reply is not one that the protocol has.
    Malformed,
    /// A hook gave no reply. The cause is in Sluice's own words.
    HookFailed(String),
    /// The job or its reply is over the broker's `max_payload`, which is given.
    TooLarge(usize),
    BrokerDown,
}
