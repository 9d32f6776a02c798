//! Rows are stored as their requests end, and budgets see requests as they are admitted.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::domain::Row;

/// A row is put in its place unless more than so many were stored while its request ran.
pub(super) const HELD: usize = 65_536;

pub(super) struct InOrder<T> {
    held: BTreeMap<(Timestamp, bool, u64), T>,
    count: u64,
}

impl<T> InOrder<T> {
    pub(super) fn new() -> Self {
        Self { held: BTreeMap::new(), count: 0 }
    }

    /// Of requests that were decided together, those that were admitted come first, since they took the room.
    pub(super) fn push(&mut self, time: Timestamp, was_admitted: bool, item: T) {
        self.count += 1;
        self.held.insert((time, !was_admitted, self.count), item);
    }

    /// The earliest, if there are more than `kept`.
    pub(super) fn pop(&mut self, kept: usize) -> Option<T> {
        (self.held.len() > kept).then(|| self.held.pop_first())?.map(|(_, item)| item)
    }
}

pub(super) fn admission_time(row: &Row) -> Timestamp {
    row.admission_time.unwrap_or(row.time)
}
