//! The stored format of the log. What is written here must stay readable in every later release.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::config::Window;
use crate::domain::{Amount, Name, Row, Scope};
use crate::protocol::{Allocation, Record};
use crate::store::Store;

/// Of entries and of documents.
pub(super) const FORMAT: u32 = 1;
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
    Settled { id: String, used: Amount },
    /// A request's row, which ends it, or a change of the controls.
    Recorded(Record),
    /// Seals the usage so far, and says up to which entry it is known to be in the daily documents.
    Checkpoint { merged: u64 },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Reservation {
    /// What is recorded if the request is never closed.
    pub(super) row: Row,
    pub(super) attempt: u32,
    #[serde(rename = "grant")]
    pub(super) allocation: Allocation,
    pub(super) held: Amount,
    pub(super) counters: Vec<CounterKey>,
    pub(super) expires: Timestamp,
}

/// One budget, for one of those that it counts apart, in one window.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct CounterKey {
    pub(super) budget: Name,
    pub(super) share: Scope,
    pub(super) window: Window,
    pub(super) ends: Timestamp,
}

/// An entry that is being written, so that its size is known as it grows.
pub(super) struct Draft {
    pub(super) time: Timestamp,
    events: Vec<u8>,
}

impl Draft {
    /// An entry must fit in NATS's default `max_payload` when it is read back as base64.
    const FULL: usize = 256 << 10;

    pub(super) fn new(time: Timestamp) -> Self {
        Self { time, events: Vec::new() }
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

/// An entry or a document, whose version comes first so that it can be read without the rest.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let digits =
        bytes.strip_prefix(br#"{"v":"#).and_then(|rest| rest.split(|byte| !byte.is_ascii_digit()).next());
    let version: u32 = digits
        .and_then(|digits| str::from_utf8(digits).ok()?.parse().ok())
        .context("it has no format version")?;
    ensure!(version <= FORMAT, "its format is version {version}, which needs a newer Sluice");
    Ok(serde_json::from_slice(bytes)?)
}

pub(super) fn encode(document: &impl Serialize) -> Result<Bytes> {
    #[derive(Serialize)]
    struct Versioned<T> {
        v: u32,
        #[serde(flatten)]
        document: T,
    }
    Ok(serde_json::to_vec(&Versioned { v: FORMAT, document })?.into())
}

pub(super) async fn load<T: DeserializeOwned>(store: &dyn Store, name: &str) -> Result<Option<T>> {
    store
        .load(name)
        .await?
        .map(|bytes| decode(&bytes).with_context(|| format!("document {name}")))
        .transpose()
}

pub(super) async fn read(store: &dyn Store, range: Range<u64>) -> Result<Vec<(u64, Entry)>> {
    let read = |(number, bytes): (u64, Bytes)| {
        Ok((number, decode(&bytes).with_context(|| format!("log entry {number}"))?))
    };
    store.read(range).await?.into_iter().map(read).collect()
}

/// The first entry that was written at `time` or later.
pub(super) async fn position(store: &dyn Store, mut within: Range<u64>, time: Timestamp) -> Result<u64> {
    while !within.is_empty() {
        let middle = within.start.midpoint(within.end);
        match read(store, middle..middle + 1).await?.first() {
            Some((_, entry)) if entry.time >= time => within.end = middle,
            _ => within.start = middle + 1,
        }
    }
    Ok(within.start)
}
