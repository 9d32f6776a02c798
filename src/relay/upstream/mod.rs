//! Sending to a server, and reading the streams that it sends back.

pub(super) mod events;
pub(super) mod listener;
pub(super) mod reply;
pub(super) mod request;
