//! Logs, metrics and the admin endpoint.

pub mod admin;
pub mod logs;
mod metrics;
pub mod text;

pub use metrics::{KeeperMetrics, Metrics, ServerTraffic};
