//! What the gate hands on once its inline steps have passed, and what comes back.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::store::StoreMark;
use crate::domain::{Agent, Origin, Outcome, Prompt, Refusal, Row, SamplingRules};

/// Approval, admission, the model call, review and the row. It runs in the keeper's process, so with a
/// broker no sidecar can leave a step out.
#[async_trait]
pub trait Pipeline: Send + Sync {
    /// Ends by the request's deadline. Cancel it through `caller` and not by dropping it, so that the
    /// request is still settled.
    async fn run(&self, submission: Submission, caller: &dyn Caller) -> Finished;
}

/// The pipeline's way back to the sidecar.
#[async_trait]
pub trait Caller: Agent {
    fn entered(&self, step: Step);

    /// Returns once the request is no longer wanted. The reason is `lost` if the sidecar has gone, or
    /// has turned to another keeper.
    async fn cancelled(&self) -> Refusal;
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Submission {
    /// So far. Its duration is the time that the request has taken already.
    pub row: Row,
    /// How often it was submitted before, to a keeper that then went away.
    pub repeats: u32,
    pub rules: SamplingRules,
    /// The calls that the request may belong to.
    pub origins: Vec<Origin>,
    pub prompt: Arc<Prompt>,
    pub traceparent: Option<String>,
    /// The store that the sidecar last heard of.
    pub seen: Option<StoreMark>,
}

#[derive(Serialize, Deserialize)]
pub struct Finished {
    pub outcome: Outcome,
    pub row: Row,
    pub recording: Recording,
    pub steps: Vec<StepTime>,
}

/// What has become of a request's row.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Recording {
    Stored,
    /// The pipeline may have stored it, or may yet.
    Unconfirmed,
    /// It is of a refusal that reached neither a model nor a person, and is the sidecar's to store or merge.
    LeftToSidecar,
}

impl Finished {
    /// Before any step.
    pub fn refused(row: Row, refusal: impl Into<Refusal>) -> Self {
        Self { outcome: Err(refusal.into()), row, recording: Recording::LeftToSidecar, steps: Vec::new() }
    }
}

/// What a request waits for. Metrics and spans have these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Step {
    Admit,
    Approval,
    Model,
    Review,
    Close,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StepTime {
    pub step: Step,
    pub took: Duration,
    /// Otherwise the request timed out, or was cancelled or stopped, in this step.
    pub is_complete: bool,
}
