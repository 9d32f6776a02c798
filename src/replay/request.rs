//! One recorded request on its way through a replay. Each group of steps is in a file of its own.

use jiff::Timestamp;

use super::assumption::Assumption;
use super::hints::Hints;
use super::order::admission_time;
use super::recorded::Recorded;
use super::server::OfServer;
use crate::config::Config;
use crate::domain::{Name, Refusal, Row, Stage, Tokens, Usd};
use crate::keeper::Simulation;
use crate::protocol::{Admission, Allocation, Holder};

/// What all requests share.
pub(super) struct Context<'a> {
    pub(super) config: &'a Config,
    pub(super) hints: &'a Hints,
    pub(super) keeper: &'a mut Simulation,
    pub(super) server: &'a OfServer,
}

pub(super) struct Replayed {
    pub(super) recorded: Recorded,
    /// Its row is the recorded one, but for the mode, the cap and what had to be filled in.
    pub(super) admission: Admission,
    /// That of its next admission.
    pub(super) time: Timestamp,
    pub(super) reviewers: Vec<Name>,
    pub(super) first_failure: Option<Refusal>,
    pub(super) has_fallen_back: bool,
    pub(super) cost: Usd,
    pub(super) assumptions: Vec<Assumption>,
}

/// Why the steps gave no answer.
pub(super) enum Halt {
    Refused(Box<Refusal>),
    /// Because of this setting.
    NeverMade(&'static str),
    /// Other requests may be admitted before its next attempt is.
    Suspended,
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.into())
    }
}

impl Replayed {
    pub(super) fn new(mut row: Row) -> Self {
        let (recorded, time) = (Recorded::of(&mut row), admission_time(&row));
        let assumptions = Vec::from_iter(recorded.is_format_1.then_some(Assumption::OldRow));
        let admission = Admission {
            origins: row.origins(),
            row,
            holder: Holder::default(),
            seen: None,
            attempt: 1,
            previous: None,
            models: Vec::new(),
            worst: Tokens::default(),
            timeout_ms: 0,
        };
        let (reviewers, cost) = (Vec::new(), Usd::default());
        Self {
            recorded,
            admission,
            time,
            reviewers,
            first_failure: None,
            has_fallen_back: false,
            cost,
            assumptions,
        }
    }

    pub(super) fn admit(&mut self, context: &mut Context<'_>) -> Result<Allocation, Refusal> {
        let admitted = context.keeper.admit(&self.admission, self.time);
        let allocation = admitted.map_err(|refusal| refusal.after(self.first_failure.as_ref()))?;
        self.has_fallen_back |= !allocation.skipped.is_empty();
        Ok(allocation)
    }

    pub(super) fn review(&mut self, stage: Stage, asked: &[Name]) -> Result<(), Refusal> {
        let denial = self.recorded.review_refusal(&self.admission.row, stage, asked).cloned();
        self.repeat(denial, Assumption::SameDecision)?;
        let decisions = &self.admission.row.decisions;
        for name in asked {
            let was_asked =
                decisions.iter().any(|decided| decided.stage == stage && decided.approver == *name);
            self.assumptions.push(if was_asked { Assumption::SameDecision } else { Assumption::NewApprover });
        }
        Ok(())
    }

    /// Ends the request as it ended before, if `refusal` is given.
    pub(super) fn repeat(&mut self, refusal: Option<Refusal>, assumption: Assumption) -> Result<(), Refusal> {
        refusal.map_or(Ok(()), Err).inspect_err(|_| self.assumptions.push(assumption))
    }
}
