//! Moves frames over HTTP, SSE and stdio. Nothing here knows about sampling.

mod child;
mod child_routes;
mod client_session;
mod cursor;
mod event;
pub mod lines;
mod remote;
mod remote_reply;
mod sse;
mod upstream;

pub use child::{Child, Launch};
pub use child_routes::Sharing;
pub use client_session::{ClientSession, SessionClient};
pub use cursor::{Cursor, RecentIds};
pub use event::Event;
pub use remote::Remote;
pub use sse::Decoder;
pub use upstream::{Body, Events, Fault, Head, Reply, Upstream, let_others_read};
