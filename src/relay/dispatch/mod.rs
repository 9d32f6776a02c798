//! What an agent can do, on either transport: send a message, open a stream, and end its session.

mod call_task;
pub(super) mod child;
mod conclude;
mod envelope;
mod message;
mod notification;
mod request;
mod session;
mod stream;

pub(super) use message::post;
pub(super) use session::delete;
pub(super) use stream::get;
