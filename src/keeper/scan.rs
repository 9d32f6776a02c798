//! Reads a long stretch of the audit record. It takes the log as it is stored, so that the keeper, which has
//! requests to admit, need not decode it.

use std::ops::Range;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Deserialize;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};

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

/// Adds each record from `since` on to `sum`, in the order in which they were stored. Reading, decoding and
/// adding each have threads of their own.
pub async fn scan<T: Send + 'static>(
    keeper: &Keeper,
    since: Timestamp,
    mut sum: T,
    add: fn(&mut T, Record),
) -> Result<T> {
    let (parts, mut decoding) = mpsc::channel::<JoinHandle<Result<Vec<Record>>>>(AT_ONCE);
    let summing = spawn_blocking(move || {
        while let Some(part) = decoding.blocking_recv() {
            let records = Handle::current().block_on(part)??.into_iter();
            records.filter(|record| record.time() >= since).for_each(|record| add(&mut sum, record));
        }
        Ok(sum)
    });
    let mut unread = entries_since(keeper, since).await?;
    while !unread.is_empty() && !parts.is_closed() {
        let part = keeper.read_log(unread.clone()).await?;
        unread.start = part.entries.last().map_or(unread.end, |(number, _)| number + 1);
        let _ = parts.send(spawn_blocking(|| records(part))).await;
    }
    drop(parts);
    summing.await?
}

async fn entries_since(keeper: &Keeper, since: Timestamp) -> Result<Range<u64>> {
    let mut query = AuditQuery { since: Some(since), oldest_first: true, limit: 1, ..AuditQuery::default() };
    loop {
        let page = keeper.audit(query.clone()).await?;
        match (page.items.first(), page.next_cursor) {
            (Some(Stored(first, _)), _) => return Ok(first.0..page.end.0),
            (None, None) => return Ok(0..0),
            (None, next) => query.cursor = next,
        }
    }
}

fn records(part: LogPart) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for (number, entry) in part.entries {
        let Entry { events } = decode(&entry.0).with_context(|| format!("log entry {number}"))?;
        records
            .extend(events.into_iter().filter_map(|event| event.recorded.or_else(|| event.restored?.record)));
    }
    Ok(records)
}
