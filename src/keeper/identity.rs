//! Which store this is, and whether anyone has seen another.

use indexmap::IndexSet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::Scope;

/// Of the stores that this one has replaced, and of the agents that have a loss of their own.
const REMEMBERED: usize = 1024;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Identity {
    pub(super) id: Option<String>,
    /// Stores whose loss an operator has dealt with.
    pub(super) replaced: IndexSet<String>,
    pub(super) losses: Vec<Loss>,
    /// The checksum of a backup that is partly loaded, and how many of its items are.
    pub(super) restoring: Option<(String, u64)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Loss {
    /// The store that was seen.
    pub(super) store: String,
    /// Whose sampling is refused.
    pub(super) scope: Scope,
    /// In Sluice's own words.
    pub(super) evidence: String,
    pub(super) time: Timestamp,
}

impl Identity {
    /// Whether the log, which has come to `applied`, lacks what was once in `store` up to `entry`.
    pub(super) fn lacks(&self, store: &str, entry: u64, applied: u64) -> bool {
        if self.id.as_deref() == Some(store) { entry > applied } else { !self.replaced.contains(store) }
    }

    /// Whether all requests in the scope are refused.
    pub(super) fn halts(&self, scope: &Scope) -> bool {
        let covers = |loss: &Loss| loss.scope.is_everything() || loss.scope == *scope;
        self.restoring.is_some() || self.losses.iter().any(covers)
    }

    /// An agent has one loss at most, so that it cannot fill the log with them.
    pub(super) fn has_room_for(&self, loss: &Loss) -> bool {
        let is_same = |other: &Loss| {
            other.scope == loss.scope && (other.store == loss.store || !loss.scope.is_everything())
        };
        (self.losses.len() < REMEMBERED || loss.scope.is_everything()) && !self.losses.iter().any(is_same)
    }

    /// From now on this is a new store, whatever anyone has seen of the earlier ones.
    pub(super) fn start_again(&mut self, id: String) {
        let lost = std::mem::take(&mut self.losses).into_iter().map(|loss| loss.store);
        self.replaced.extend(lost.chain(self.id.replace(id)));
        self.replaced.drain(..self.replaced.len().saturating_sub(2 * REMEMBERED));
        self.restoring = None;
    }

    /// For operators.
    pub(super) fn problem(&self) -> Option<String> {
        if self.restoring.is_some() {
            return Some("a restore is under way, or was broken off, so sampling is refused. Run `sluice store restore` again with the same file".into());
        }
        let Loss { scope, evidence, time, .. } =
            self.losses.iter().find(|loss| loss.scope.is_everything()).or(self.losses.first())?;
        let whose = match self.losses.len() {
            _ if scope.is_everything() => String::new(),
            1 => format!(" for {scope}"),
            count => format!(" for {count} agents"),
        };
        Some(format!(
            "the store has been lost or replaced: at {time:.0}, {evidence}. Stops and spending may be missing, so sampling is \
             refused{whose}. Run `sluice store restore PATH` with a backup, or else `sluice store accept`"
        ))
    }
}
