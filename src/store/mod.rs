//! Where the keeper keeps things: one log, and a few documents that are derived from it.
//!
//! A store knows nothing of budgets or rows, so the two implementations cannot disagree on them.

mod contract;
mod jetstream;
mod sqlite;

pub use contract::{Condition, Store, StoreReader};
pub use jetstream::JetStream;
pub use sqlite::Sqlite;
