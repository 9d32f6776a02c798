//! What goes back to the agent for one of its messages.

mod item;
mod rejection;
mod response;
mod stream;

pub(super) use item::{Outbox, Output};
pub(super) use rejection::Rejection;
pub(super) use response::Response;
pub(super) use stream::{Outputs, READ_AHEAD};
