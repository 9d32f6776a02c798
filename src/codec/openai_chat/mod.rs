//! OpenAI's Chat Completions, which most other servers copy.
//!
//! Sluice is its `client` when it calls a model, and its `server` at the direct door. `wire` has the
//! shapes that both read or write.

pub(super) mod client;
pub mod server;
pub(super) mod wire;
