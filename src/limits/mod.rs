//! Bounds on memory, queues and retries, and fair shares, so that a server that floods cannot starve another.

pub mod backoff;
mod buffer;
mod capacity;
mod fair_limit;
pub mod json_cost;
mod keeper_retry;
mod keyed_semaphore;
mod merger;
pub mod queue;
mod token_bucket;

pub use buffer::{Buffer, MESSAGE_OVERHEAD};
pub use capacity::{Account, Accounts, Capacity, Exhausted, Permit, Shortage};
pub use fair_limit::{FairLimit, FairPermit};
pub use keeper_retry::{KeeperRetry, LATE, STORE_FAILOVER};
pub use keyed_semaphore::{KeyedPermit, KeyedSemaphore};
pub use merger::Merger;
pub use token_bucket::TokenBucket;
