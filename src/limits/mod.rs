//! Bounds on queues and retries, and fair shares, so that a server that floods cannot starve another.

pub mod backoff;
mod fair_limit;
mod keeper_retry;
mod keyed_semaphore;
pub mod queue;

pub use fair_limit::{FairLimit, FairPermit};
pub use keeper_retry::{KeeperRetry, STORE_FAILOVER};
pub use keyed_semaphore::{KeyedPermit, KeyedSemaphore};
