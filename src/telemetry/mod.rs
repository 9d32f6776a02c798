//! Logs, metrics, traces and the admin endpoint.

pub mod admin;
mod around;
mod export;
pub mod logs;
mod metrics;
mod outcome;
pub mod spans;
pub mod text;

pub use export::Exporter;
pub use metrics::{InjectorMetrics, KeeperMetrics, Metrics, ServerTraffic, Waiting};
pub use outcome::JobReply;
