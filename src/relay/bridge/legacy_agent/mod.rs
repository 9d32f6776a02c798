//! A legacy agent with a modern-only server. Sluice plays the server's side of the session, and turns each round
//! of `input_required` into requests to the agent.

mod changes;
mod request;
mod session;
mod sessions;

pub(super) use sessions::{LegacyAgents, is_bridged};
