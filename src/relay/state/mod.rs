//! What the relay knows of one server: its sessions, calls, quotas, tasks and questions.
//!
//! There is no I/O, lock or clock here. Each method of [`State`] is an event, and is given the time if it
//! needs it. What has to happen in the world is queued as an [`Action`], which `driver` carries out.
//!
//! `records` has the data, and `tables` holds it. Every other file is one group of events.

mod action;
mod asking;
mod calls;
mod ending;
mod ids;
mod inputs;
mod notices;
mod parking;
mod records;
mod sessions;
mod stateless;
mod tables;
mod tasks;
#[cfg(test)]
mod tests;
mod timers;

pub(super) use action::{Action, Stream};
pub(super) use asking::Asked;
pub(super) use ending::Close;
pub(super) use ids::{CallId, QuestionId, SamplingId, SessionId};
pub(super) use inputs::{Handling, Ticket};
pub(super) use parking::Parked;
pub(super) use records::{AgentRequest, Scope};
pub(super) use stateless::MAX_SILENCE_SECONDS;
pub use tables::Front;
pub(super) use tables::{LimitReached, State};
pub(super) use tasks::TaskContext;
pub(super) use timers::KEEP_ALIVE;
