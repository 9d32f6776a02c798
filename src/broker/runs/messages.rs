//! What a sidecar and a keeper say to each other about one run. These messages are internal to Sluice.

use serde::{Deserialize, Serialize};

use crate::domain::{AskError, AskKind, Question, Reply, Vector};
use crate::protocol::{Finished, KeeperFault, Step, Submission};

/// The verbs in the subject, so that the keeper need not parse a prompt to tell them apart.
pub(super) const SUBMIT: &str = "submit";
pub(super) const UPDATE: &str = "update";

#[derive(Serialize, Deserialize)]
pub(super) struct Submit {
    pub(super) submission: Submission,
    /// What the agent can be asked.
    pub(super) can: Vec<AskKind>,
}

/// Questions are numbered from 1.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Update {
    /// With the last question that has arrived.
    Poll(u32),
    Reply(u32, Result<Reply, AskError>),
    Cancel,
    /// The sidecar no longer listens, and may turn to another keeper.
    Abandon,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Event {
    /// With the question that waits for a reply, if any. Its text is left out once it has arrived.
    Waiting {
        step: Step,
        question: Option<(u32, Option<Question>)>,
    },
    /// Some of the answer, ahead of `Finished`, since all its vectors may not fit in one message.
    Vectors(Vec<Vector>),
    Finished(Box<Finished>),
    /// This keeper does not run it, or no longer.
    Rejected(KeeperFault),
}
