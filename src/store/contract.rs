//! What the keeper relies on.

use std::ops::Range;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;

use crate::protocol::StoreSize;

/// The errors that the keeper does something about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Condition {
    #[error("the store is full")]
    Full,
    /// Since `open`. What was read before may be of another store.
    #[error("the store has been deleted or replaced")]
    Replaced,
}

impl Condition {
    pub fn of(error: &anyhow::Error) -> Option<Self> {
        error.downcast_ref().copied()
    }
}

#[async_trait]
pub trait StoreReader: Send + Sync {
    /// The numbers of the log's entries. They count from 1, without gaps, and are never used again.
    async fn bounds(&self) -> Result<Range<u64>>;

    /// The entries of this range that exist, in order.
    async fn read(&self, range: Range<u64>) -> Result<Vec<(u64, Bytes)>>;

    /// The same, for a long stretch below the end of `bounds`, which a store may be able to read more cheaply.
    async fn read_in_bulk(&self, range: Range<u64>) -> Result<Vec<(u64, Bytes)>> {
        self.read(range).await
    }

    async fn load(&self, name: &str) -> Result<Option<Bytes>>;
}

#[async_trait]
pub trait Store: StoreReader {
    /// For operators: which store this is.
    fn describe(&self) -> String;

    /// The time by the store's own clock, if it has one.
    fn time(&self) -> Option<Timestamp> {
        None
    }

    /// Creates what is missing. It is called again after any failure.
    async fn open(&self) -> Result<()>;

    /// Keeps other writers waiting until `append` or `unlock`, if the store can, and then returns the
    /// next entry's number. Safety never depends on this; it spares writers from losing races.
    async fn lock(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    async fn unlock(&self) -> Result<()> {
        Ok(())
    }

    /// Stores the entry durably if `number` is the next, and says whether it was. After an error it
    /// may still be stored, but only as `number`.
    async fn append(&self, number: u64, entry: Bytes) -> Result<bool>;

    /// Removes the entries below `number`, which is that of one that exists.
    async fn trim(&self, number: u64) -> Result<()>;

    /// Replaces a log that has not reached `number` with one that begins there, with this entry.
    async fn restart_at(&self, number: u64, entry: Bytes) -> Result<()>;

    /// Replaces the document as a whole, unless it has this version or a later one.
    async fn save(&self, name: &str, version: u64, document: Bytes) -> Result<()>;

    async fn remove(&self, name: &str) -> Result<()>;

    async fn size(&self) -> Result<StoreSize>;

    /// Sets some room aside, unless it is. It fails with `Full` if that leaves none for ordinary writes,
    /// which a store that cannot tell from its size need only find out if it `was_full`.
    async fn keep_reserve(&self, size: StoreSize, was_full: bool) -> Result<()>;

    /// So that a full store can take a stop, or be trimmed.
    async fn release_reserve(&self) -> Result<()>;
}
