//! Moves frames over HTTP, SSE and stdio. Nothing here knows about sampling.

mod child;
mod child_routes;
mod client_session;
mod cookies;
mod cursor;
mod event;
mod launch;
pub mod lines;
mod partial;
mod remote;
mod remote_reply;
mod sse;
mod upstream;
pub mod watchdog;

pub use child::{Child, Children};
pub use child_routes::Sharing;
pub use client_session::{ClientSession, SessionClient, is_session_lost};
pub use cursor::{Cursor, RecentIds};
pub use event::Event;
pub use launch::{Launch, Secrets};
pub use partial::{Skipped, parse_counted};
pub use remote::Remote;
pub use sse::Decoder;
pub use upstream::{Body, Events, Fault, Head, Reply, Upstream, let_others_read};
