//! Two ways to share something, so that a server that floods cannot starve another.

mod fair_limit;
mod keyed_semaphore;
pub mod queue;

pub use fair_limit::{FairLimit, FairPermit};
pub use keyed_semaphore::{KeyedPermit, KeyedSemaphore};
