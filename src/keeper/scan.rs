//! Reads a long stretch of the audit record. It takes the log as it is stored, so that the keeper, which has
//! requests to admit, need not decode it.

use std::ops::Range;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::Deserialize;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};

use super::backup::ThroughKeeper;
use super::format::decode;
use crate::protocol::{AuditQuery, Keeper, Record, Stored};
use crate::store::StoreReader;

/// So many parts are being read, and as many decoded.
const AT_ONCE: usize = 4;
const ENTRIES_PER_PART: usize = 16;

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
    let (all, store) = (entries_since(keeper, since).await?, ThroughKeeper(keeper));
    let read = |start: u64| store.read(start..all.end.min(start + ENTRIES_PER_PART as u64));
    let mut reads = stream::iter(all.clone().step_by(ENTRIES_PER_PART)).map(read).buffered(AT_ONCE);
    while let Some(entries) = reads.try_next().await? {
        if parts.send(spawn_blocking(|| records(entries))).await.is_err() {
            break;
        }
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

fn records(entries: Vec<(u64, Bytes)>) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for (number, entry) in entries {
        let Entry { events } = decode(&entry).with_context(|| format!("log entry {number}"))?;
        records
            .extend(events.into_iter().filter_map(|event| event.recorded.or_else(|| event.restored?.record)));
    }
    Ok(records)
}
