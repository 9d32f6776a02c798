//! Rows are stored as their requests end, and budgets see requests as they are admitted.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::domain::Row;

/// A row is put in its place unless more than so many were stored while its request ran.
const MOST_HELD: usize = 65_536;
/// The recorded timeouts may have been longer than the new ones.
const LEAST_LATENESS: Duration = Duration::from_hours(1);

pub(super) struct InOrder<T> {
    held: BTreeMap<(Timestamp, bool, u64), T>,
    count: u64,
    /// How long after its admission a row may have been stored.
    lateness: Duration,
}

impl<T> InOrder<T> {
    pub(super) fn new(longest_timeout: Duration) -> Self {
        Self { held: BTreeMap::new(), count: 0, lateness: longest_timeout.max(LEAST_LATENESS) }
    }

    /// Of requests that were decided together, those that were admitted come first, since they took the room.
    pub(super) fn push(&mut self, time: Timestamp, was_admitted: bool, item: T) {
        self.count += 1;
        self.held.insert((time, !was_admitted, self.count), item);
    }

    /// The earliest, if no earlier one is to be expected.
    pub(super) fn pop_due(&mut self) -> Option<T> {
        let (((first, ..), _), ((last, ..), _)) =
            self.held.first_key_value().zip(self.held.last_key_value())?;
        let is_due =
            self.held.len() > MOST_HELD || last.duration_since(*first).unsigned_abs() > self.lateness;
        is_due.then(|| self.pop())?
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        self.held.pop_first().map(|(_, item)| item)
    }
}

pub(super) fn admission_time(row: &Row) -> Timestamp {
    row.admission_time.unwrap_or(row.time)
}
