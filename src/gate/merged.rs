//! The refusals of a server that floods, merged into one row for each cause, so that it cannot fill the store.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::domain::{Name, Reason, Row};
use crate::limits::Merger;

/// What a server can add to the store in the long run, besides its merged rows.
const ROWS_PER_SECOND: u32 = 1;

type OfServer = Merger<(Option<Reason>, Option<String>), Row>;

#[derive(Default)]
pub struct MergedRefusals(Mutex<HashMap<Name, OfServer>>);

impl MergedRefusals {
    /// The id of the row that the refusal was merged into. Otherwise it needs a row of its own.
    pub(super) fn merge(&self, row: &Row) -> Option<String> {
        let (mut mergers, now) = (self.0.lock(), Instant::now());
        let merger =
            mergers.entry(row.who.server.clone()).or_insert_with(|| Merger::new(ROWS_PER_SECOND, now));
        let first = || Row { candidates: Vec::new(), duration_ms: 0, trace_id: None, ..row.clone() };
        let merged = merger.merge((row.reason, row.setting.clone()), 1, now, first)?;
        // It keeps only what they all have in common.
        for (kept, own) in
            [(&mut merged.tool, &row.tool), (&mut merged.user, &row.user), (&mut merged.call, &row.call)]
        {
            kept.take_if(|kept| own.as_ref() != Some(kept));
        }
        Some(merged.id.clone())
    }

    /// The rows of the periods that have ended by `now`, or of all without it.
    pub(super) fn take(&self, now: Option<Instant>) -> Vec<Row> {
        let take = |merger: &mut Merger<_, _>| match now {
            Some(now) => merger.take_due(now),
            None => merger.take_all(),
        };
        let merged = self.0.lock().values_mut().flat_map(take).collect::<Vec<_>>();
        merged.into_iter().map(|(row, count)| Row { count: Some(count), ..row }).collect()
    }
}
