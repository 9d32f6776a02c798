//! Reads a long stretch of the audit record. It takes the log as it is stored, so that the keeper, which has
//! requests to admit, need not decode it.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::Deserialize;

use super::format::decode;
use crate::protocol::{AuditQuery, Keeper, LogPart, Record, Stored};

/// Parts that are being decoded while the next is read.
const AT_ONCE: usize = 4;

/// An entry, without the events that hold no record.
#[derive(Deserialize)]
struct Entry {
    events: Vec<Event>,
}

#[derive(Deserialize)]
struct Event {
    recorded: Option<Record>,
    restored: Option<Restored>,
}

#[derive(Deserialize)]
struct Restored {
    record: Option<Record>,
}

/// Hands over each record from `since` on, in the order in which they were stored.
pub async fn scan(keeper: &Keeper, since: Timestamp, mut take: impl FnMut(Record)) -> Result<()> {
    let mut query = AuditQuery { since: Some(since), oldest_first: true, limit: 1, ..AuditQuery::default() };
    let (start, end) = loop {
        let page = keeper.audit(query.clone()).await?;
        match (page.items.first(), page.next_cursor) {
            (Some(Stored(first, _)), _) => break (first.0, page.end.0),
            (None, None) => return Ok(()),
            (None, next) => query.cursor = next,
        }
    };
    let read = async |next: u64| {
        let part = if next < end { Some(keeper.read_log(next..end).await?) } else { None };
        anyhow::Ok(
            part.and_then(|part| Some((part.entries.last()?.0 + 1, part))).map(|(next, part)| (part, next)),
        )
    };
    let decoded = stream::try_unfold(start, read)
        .map_ok(async |part| tokio::task::spawn_blocking(|| records(part)).await?);
    let mut decoded = std::pin::pin!(decoded.try_buffered(AT_ONCE));
    while let Some(records) = decoded.next().await {
        records?.into_iter().filter(|record| record.time() >= since).for_each(&mut take);
    }
    Ok(())
}

fn records(part: LogPart) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for (number, entry) in part.entries {
        let Entry { events } =
            decode(entry.get().as_bytes()).with_context(|| format!("log entry {number}"))?;
        records
            .extend(events.into_iter().filter_map(|event| event.recorded.or_else(|| event.restored?.record)));
    }
    Ok(records)
}
