//! What sidecars, workers and the keeper say to each other, over NATS or within one process.

mod job;
mod keeper;
mod reports;
pub mod rights;
pub mod subjects;

pub use job::*;
pub use keeper::*;
pub use reports::*;
