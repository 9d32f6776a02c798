//! Where the keeper keeps things: one log, and a few documents that are derived from it.
//!
//! A store knows nothing of budgets or rows, so the two implementations cannot disagree on them.

mod jetstream;
mod sqlite;

use std::ops::Range;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;

pub use jetstream::JetStream;
pub use sqlite::Sqlite;

#[async_trait]
pub trait Store: Send + Sync {
    /// For operators: which store this is.
    fn describe(&self) -> String;

    /// Creates what is missing. It is called again after any failure.
    async fn open(&self) -> Result<()>;

    /// The numbers of the log's entries. They count from 1, without gaps, and are never used again.
    async fn bounds(&self) -> Result<Range<u64>>;

    /// The entries of this range that exist, in order.
    async fn read(&self, range: Range<u64>) -> Result<Vec<(u64, Bytes)>>;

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

    async fn load(&self, name: &str) -> Result<Option<Bytes>>;

    /// Replaces the document as a whole, unless it has this version or a later one.
    async fn save(&self, name: &str, version: u64, document: Bytes) -> Result<()>;

    async fn remove(&self, name: &str) -> Result<()>;
}
