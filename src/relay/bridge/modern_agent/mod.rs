//! A modern-only agent with a legacy server. Sluice holds a session for the agent, and turns the server's
//! requests into rounds of `input_required`.

mod call;
mod listen;
mod questions;
mod requests;
mod session;
mod sessions;
mod subscriptions;

pub(super) use requests::{ModernAgents, Served};
