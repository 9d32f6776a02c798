//! The agent's transports. Each reads messages, hands them to `dispatch`, and writes what comes back.

pub mod http;
mod origin;
pub mod probe;
pub mod stdio;
mod unreadable;
