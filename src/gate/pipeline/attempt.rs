//! One try at a model: what was reserved for it, what it used, and how it can fail.

use crate::domain::{AttemptOutcome, Name, Reason, Refusal, Tokens};
use crate::protocol::{Allocation, Taken, Usage};

/// A reservation that has been granted, and is not yet accounted for.
pub(super) struct OpenAttempt {
    pub(super) allocation: Allocation,
    pub(super) worst: Tokens,
    pub(super) taken: Taken,
}

/// What a worker said of an attempt.
#[derive(Clone, Copy)]
pub(super) enum Billed {
    Nothing,
    /// What is unknown counts as the worst case.
    For(Usage),
    /// Sluice's own estimate.
    About(Tokens),
}

pub(super) enum AttemptError {
    /// Its worker went silent, so the same model is worth another try.
    Lost,
    /// The server's next model is worth a try.
    Model(Refusal),
    Request(Refusal),
}

impl AttemptError {
    /// As the attempt's record has it.
    pub(super) fn outcome(&self) -> (AttemptOutcome, Option<String>) {
        match self {
            Self::Lost => (AttemptOutcome::Lost, None),
            Self::Model(refusal) => (AttemptOutcome::Failed, Some(refusal.full_cause())),
            Self::Request(_) => (AttemptOutcome::Abandoned, None),
        }
    }
}

pub(super) fn model_error(model: &Name, cause: &str) -> Refusal {
    Refusal::new(Reason::ModelError, format!("model `{model}` failed: {cause}")).by(format!("models.{model}"))
}
