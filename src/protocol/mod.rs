//! What sidecars, workers and the keeper say to each other, over NATS or within one process.

mod audit;
mod job;
mod keeper;
mod pipeline;
mod reports;
pub mod rights;
mod store;
pub mod subjects;

pub use audit::*;
pub use job::*;
pub use keeper::*;
pub use pipeline::*;
pub use reports::*;
pub use store::*;
