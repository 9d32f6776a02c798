//! The agent's transports. Each reads messages, hands them to `bridge`, and writes what comes back.

mod batch;
pub mod http;
mod origin;
pub mod probe;
pub mod stdio;
mod unreadable;
