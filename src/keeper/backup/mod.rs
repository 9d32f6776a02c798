//! Backups. One holds what the log adds up to and its records, but no entry numbers, so any store can take it.

mod file;
mod parts;
mod snapshot;

pub use file::{Backup, write};
pub(super) use parts::{ThroughKeeper, document_part, log_part};
