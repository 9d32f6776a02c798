//! The stored format of the log. What is written here must stay readable in every later release.

use std::ops::Range;

use anyhow::{Context, Result};
use bytes::Bytes;
use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::clock::Reading;
use super::files::LoadedFile;
use super::format::{FORMAT, decode};
use super::identity::Loss;
use super::ledger::{CounterKey, Shape, Spender};
use super::usage;
use crate::config::Window;
use crate::domain::{Amount, Change, Name, Refusal, Row, Who};
use crate::protocol::{Allocation, BudgetWarning, Holder, Record, Totals};
use crate::store::StoreReader;

/// Entries in one read.
pub(super) const ENTRIES_PER_READ: u64 = 128;

/// One write, which is stored whole or not at all.
#[derive(Deserialize)]
pub(super) struct Entry {
    pub(super) time: Timestamp,
    pub(super) events: Vec<Event>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Event {
    /// Charges the worst case. It replaces any that the same request holds.
    Reserved(Box<Reservation>),
    /// Refunds what a request did not use, to the windows that were charged.
    Settled {
        id: String,
        used: Amount,
    },
    /// A request's row, which ends it, a change of the controls or the settings, or a budget's warning.
    Recorded(Record),
    /// Seals the usage so far, and says up to which entry it is known to be in the daily documents.
    Checkpoint {
        merged: u64,
    },
    /// What the writer's clocks said. The entry's time is what it made of that.
    Clock(Reading),
    /// Gives the store its id.
    Created(String),
    /// Someone has seen another store than this, or a further one.
    Lost(Loss),
    /// A keeper runs on this file, whose budgets have these shapes.
    Loaded {
        name: String,
        file: LoadedFile,
        shapes: Vec<(Name, Option<Shape>)>,
    },
    /// A proxy relays these.
    Seen(Vec<Who>),
    /// Clears the state for the backup that has this checksum.
    RestoreBegan(String),
    Restored(BackupItem),
}

/// One line of a backup.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum BackupItem {
    /// For the audit record alone, since the other items have what followed from it.
    Record(Record),
    Counter(CounterKey, Amount),
    Spending(Window, Timestamp, Spender, Amount),
    Shape(Name, Option<Shape>),
    /// One that is in force.
    Control(Change),
    Usage(Date, usage::Key, Totals),
    Seen(Who, Timestamp),
    /// For its retention.
    File(String, LoadedFile),
    /// An id that the backed-up store has had.
    Store(String),
}

impl Event {
    pub(super) fn into_record(self) -> Option<Record> {
        match self {
            Self::Recorded(record) | Self::Restored(BackupItem::Record(record)) => Some(record),
            _ => None,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Reservation {
    /// What is recorded if the request is never closed.
    pub(super) row: Row,
    #[serde(default)]
    pub(super) holder: Holder,
    /// The row of the holder before, whose charges this request's row must have too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) inherited: Option<Box<Row>>,
    pub(super) attempt: u32,
    #[serde(rename = "grant")]
    pub(super) allocation: Allocation,
    pub(super) held: Amount,
    pub(super) counters: Vec<CounterKey>,
    /// Those who are charged, if a budget counts users apart.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) users: Vec<String>,
    pub(super) expires: Timestamp,
    /// The time of its entry, which only a checkpoint needs to store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) made: Option<Timestamp>,
}

impl Reservation {
    /// The row of a request that is never closed.
    pub(super) fn lost_row(&self) -> Row {
        let mut row = self.row.clone();
        row.end(Some(&Refusal::lost()));
        row
    }

    pub(super) fn spenders(&self) -> impl Iterator<Item = Spender> {
        let users = std::iter::once(None).chain(self.users.iter().cloned().map(Some));
        users.map(|user| Spender {
            who: self.row.who.clone(),
            model: Some(self.allocation.model.clone()),
            user,
        })
    }
}

/// An entry that is being written, so that its size is known as it grows.
pub(super) struct Draft {
    pub(super) time: Timestamp,
    /// To be announced once it is stored.
    pub(super) warnings: Vec<BudgetWarning>,
    events: Vec<u8>,
}

impl Draft {
    /// An entry must fit in NATS's default `max_payload` when it is read back as base64.
    const FULL: usize = 256 << 10;

    pub(super) fn new(time: Timestamp) -> Self {
        Self { time, warnings: Vec::new(), events: Vec::new() }
    }

    pub(super) fn push(&mut self, event: &Event) {
        self.events.extend((!self.is_empty()).then_some(b','));
        // No event has a map with keys that are not strings, so this cannot fail.
        let _ = serde_json::to_writer(&mut self.events, event);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.events.len() >= Self::FULL
    }

    pub(super) fn finish(self) -> Bytes {
        [format!(r#"{{"v":{FORMAT},"time":"{}","events":["#, self.time).as_bytes(), &self.events, b"]}"]
            .concat()
            .into()
    }
}

pub(super) async fn read(store: &dyn StoreReader, range: Range<u64>) -> Result<Vec<(u64, Entry)>> {
    let read = |(number, bytes): (u64, Bytes)| {
        Ok((number, decode(&bytes).with_context(|| format!("log entry {number}"))?))
    };
    store.read(range).await?.into_iter().map(read).collect()
}

/// The first entry that was written at `time` or later.
pub(super) async fn position(
    store: &dyn StoreReader,
    mut within: Range<u64>,
    time: Timestamp,
) -> Result<u64> {
    while !within.is_empty() {
        let middle = within.start.midpoint(within.end);
        match read(store, middle..middle + 1).await?.first() {
            Some((_, entry)) if entry.time >= time => within.end = middle,
            _ => within.start = middle + 1,
        }
    }
    Ok(within.start)
}
