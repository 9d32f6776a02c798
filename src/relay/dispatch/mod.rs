//! What an agent can do, on either transport: send a message, open a stream, and end its session.

mod batch;
mod call_task;
mod child;
mod conclude;
mod envelope;
mod message;
mod notification;
mod request;
mod session;
mod stream;

pub(super) use batch::post_batch;
pub(super) use message::post;
pub(super) use session::delete;
pub(super) use stream::get;
