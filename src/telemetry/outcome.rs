//! How a job ended, in words from a closed set.

use crate::domain::Verdict;
use crate::protocol::{Decision, FailureKind, ModelReply, Undelivered};

/// A worker's final reply.
pub trait JobReply: Send + 'static {
    const KIND: &str;

    /// Every word that `outcome` gives.
    fn outcomes() -> Vec<&'static str>;

    /// An error if the worker failed. A denial is no failure.
    fn outcome(&self) -> Result<&'static str, &'static str>;
}

impl JobReply for ModelReply {
    const KIND: &str = "model";

    fn outcomes() -> Vec<&'static str> {
        use FailureKind::*;
        let failures = [Unreachable, Credentials, UnknownModel, RateLimit, BadRequest, Provider, Other];
        failures.into_iter().map(Into::into).chain(["answered"]).collect()
    }

    fn outcome(&self) -> Result<&'static str, &'static str> {
        match self {
            Self::Done(_) => Ok("answered"),
            Self::Failed(failure) => Err(failure.kind.into()),
        }
    }
}

impl JobReply for Decision {
    const KIND: &str = "review";

    fn outcomes() -> Vec<&'static str> {
        vec!["allow", "deny", "escalate"]
    }

    fn outcome(&self) -> Result<&'static str, &'static str> {
        Ok(match self.decision {
            Verdict::Allow => "allow",
            Verdict::Deny => "deny",
            Verdict::Escalate => "escalate",
        })
    }
}

pub(super) fn of(reply: &Result<impl JobReply, Undelivered>) -> Result<&'static str, &'static str> {
    match reply {
        Ok(reply) => reply.outcome(),
        Err(Undelivered::NoWorker) => Err("no_worker"),
        Err(Undelivered::Lost) => Err("lost"),
        Err(Undelivered::Malformed | Undelivered::HookFailed(_)) => Err("malformed"),
        Err(Undelivered::TooLarge(_)) => Err("too_large"),
        Err(Undelivered::BrokerDown) => Err("broker_down"),
    }
}
