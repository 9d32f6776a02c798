//! Rows are stored as their requests end, and budgets see requests as they are admitted.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::domain::Row;

/// A row is put in its place unless more than so many were stored while its request ran.
const HELD: usize = 65_536;

#[derive(Default)]
pub(super) struct InOrder {
    /// Of requests that were decided together, those that were admitted come first, since they took the room.
    held: BTreeMap<(Timestamp, bool, u64), Box<Row>>,
    count: u64,
}

impl InOrder {
    /// Returns the earliest, if too many are held.
    pub(super) fn push(&mut self, row: Box<Row>) -> Option<Box<Row>> {
        self.count += 1;
        self.held.insert((admission_time(&row), row.model.is_none(), self.count), row);
        (self.held.len() > HELD).then(|| self.held.pop_first())?.map(|(_, row)| row)
    }

    pub(super) fn rest(self) -> impl Iterator<Item = Box<Row>> {
        self.held.into_values()
    }
}

pub(super) fn admission_time(row: &Row) -> Timestamp {
    row.admission_time.unwrap_or(row.time)
}
