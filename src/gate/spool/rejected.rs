//! Rows that the keeper has rejected, kept in case it is upgraded to one that takes them. No I/O.

use std::collections::{HashMap, VecDeque};

use crate::domain::Who;
use crate::protocol::Closing;

/// For each server, so that one that floods loses only its own.
pub(super) const CAPACITY: usize = 4096;

#[derive(Default)]
pub(super) struct Rejected {
    /// In the order in which they are offered again.
    rows: VecDeque<Closing>,
    counts: HashMap<Who, usize>,
}

impl Rejected {
    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    /// Gives the row back if its server has too many here.
    pub(super) fn push(&mut self, closing: Closing) -> Option<Closing> {
        let count = self.counts.entry(closing.row.who.clone()).or_default();
        if *count >= CAPACITY {
            return Some(closing);
        }
        *count += 1;
        self.rows.push_back(closing);
        None
    }

    /// It stays the first while it is offered, so that it still counts as waiting.
    pub(super) fn first(&self) -> Option<Closing> {
        self.rows.front().cloned()
    }

    pub(super) fn remove_first(&mut self) {
        let removed = self.rows.pop_front();
        if let Some(count) = removed.and_then(|closing| self.counts.get_mut(&closing.row.who)) {
            *count -= 1;
        }
    }

    pub(super) fn move_first_to_back(&mut self) {
        if let Some(closing) = self.rows.pop_front() {
            self.rows.push_back(closing);
        }
    }
}
