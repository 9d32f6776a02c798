//! The sum of a replay.

use std::collections::BTreeMap;
use std::fmt;

use super::assumption::Assumption;
use crate::domain::{Name, Reason, Usd, Who};

/// How a request ends.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Answered(Name),
    Refused(Reason),
    /// An earlier refusal ends its call, or its door is shut.
    NeverMade,
}

/// One row, as it was and as it would be.
pub(super) struct Prediction {
    pub(super) id: String,
    pub(super) who: Who,
    pub(super) requests: u64,
    pub(super) was: End,
    pub(super) would_be: End,
    /// The setting that would refuse it or choose its model, or else the one that did.
    pub(super) cause: String,
    pub(super) recorded_cost: Usd,
    pub(super) cost: Usd,
    pub(super) assumptions: Vec<Assumption>,
}

/// What requests have in common if they change in the same way.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub agent: String,
    pub server: Name,
    pub cause: String,
    pub was: End,
    pub would_be: End,
}

#[derive(Default)]
pub struct Tally {
    pub requests: u64,
    pub recorded_cost: Usd,
    pub cost: Usd,
}

#[derive(Default)]
pub struct Report {
    pub all: Tally,
    /// Each with the id of its first request.
    pub changes: BTreeMap<Change, (Tally, String)>,
    /// How often each was needed.
    pub assumptions: BTreeMap<Assumption, u64>,
}

impl Report {
    pub(super) fn add(&mut self, prediction: Prediction) {
        if (&prediction.was, &prediction.would_be) == (&End::NeverMade, &End::NeverMade) {
            return;
        }
        self.all.add(&prediction);
        for assumption in &prediction.assumptions {
            *self.assumptions.entry(*assumption).or_default() += prediction.requests;
        }
        let Prediction { id, who, was, would_be, cause, .. } = &prediction;
        if was != would_be {
            let change = Change {
                agent: format!("{}/{}", who.namespace, who.agent),
                server: who.server.clone(),
                cause: cause.clone(),
                was: was.clone(),
                would_be: would_be.clone(),
            };
            self.changes.entry(change).or_insert_with(|| (Tally::default(), id.clone())).0.add(&prediction);
        }
    }

    pub(super) fn assume(&mut self, assumption: Assumption) {
        *self.assumptions.entry(assumption).or_default() += 1;
    }

    /// How many requests would end in another way.
    pub fn changed(&self) -> u64 {
        self.changes.values().map(|(tally, _)| tally.requests).sum()
    }
}

impl Tally {
    fn add(&mut self, prediction: &Prediction) {
        self.requests += prediction.requests;
        (self.recorded_cost, self.cost) =
            (self.recorded_cost + prediction.recorded_cost, self.cost + prediction.cost);
    }

    /// In dollars.
    pub fn cost_change(&self) -> f64 {
        (i128::from(self.cost.0) - i128::from(self.recorded_cost.0)) as f64 / 1e9
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answered(model) => write!(f, "answered by {model}"),
            Self::Refused(reason) => write!(f, "refused: {reason}"),
            Self::NeverMade => f.write_str("never made"),
        }
    }
}
