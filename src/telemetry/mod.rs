//! Logs, metrics and the admin endpoint.

pub mod admin;
mod around;
pub mod logs;
mod metrics;
mod outcome;
pub mod text;

pub use metrics::{KeeperMetrics, Metrics, ServerTraffic};
