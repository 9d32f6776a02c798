//! The refusals of a server that floods, merged into one row for each reason, so that it cannot fill the store.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::domain::{Name, Reason, Refusal, Row};
use crate::limits::Merger;

/// What a server can add to the store in the long run, besides its merged rows.
const ROWS_PER_SECOND: u32 = 1;

type OfServer = Merger<Reason, (Row, Refusal)>;

#[derive(Default)]
pub struct MergedRefusals(Mutex<HashMap<Name, OfServer>>);

impl MergedRefusals {
    /// Says whether the refusal was merged. Otherwise it needs a row of its own.
    pub(super) fn merge(&self, row: &Row, refusal: &Refusal) -> bool {
        let (mut mergers, now) = (self.0.lock(), Instant::now());
        let merger =
            mergers.entry(row.who.server.clone()).or_insert_with(|| Merger::new(ROWS_PER_SECOND, now));
        let first = || {
            let mut merged = Row { tool: row.tool.clone(), ..Row::new(row.who.clone(), row.door, row.mode) };
            merged.end(Some(refusal.reason));
            (merged, refusal.clone())
        };
        let Some((merged, _)) = merger.merge(refusal.reason, 1, now, first) else { return false };
        merged.tool.take_if(|tool| row.tool.as_ref() != Some(tool));
        true
    }

    /// The rows of the periods that have ended by `now`, or of all without it. Each has its first refusal.
    pub(super) fn take(&self, now: Option<Instant>) -> Vec<(Row, Refusal)> {
        let take = |merger: &mut Merger<_, _>| match now {
            Some(now) => merger.take_due(now),
            None => merger.take_all(),
        };
        let merged = self.0.lock().values_mut().flat_map(take).collect::<Vec<_>>();
        merged
            .into_iter()
            .map(|((row, refusal), count)| (Row { count: Some(count), ..row }, refusal))
            .collect()
    }
}
