//! Moves frames over HTTP, SSE and stdio. Nothing here knows about sampling.

mod child;
mod child_routes;
mod event;
pub mod lines;
mod remote;
mod remote_reply;
mod sse;

use async_trait::async_trait;
use futures::stream::BoxStream;
use http::{HeaderMap, HeaderValue, StatusCode};

pub use child::{Child, Launch, Sharing};
pub use event::Event;
pub use remote::Remote;
pub use sse::Decoder;

use crate::mcp::{Frame, Remains, Unreadable};

/// An MCP server, on either transport. `headers` are the agent's.
#[async_trait]
pub trait Upstream: Send + Sync {
    /// Sends one message. Dropping the reply abandons the request.
    async fn send(&self, frame: &Frame, headers: &HeaderMap) -> Result<Reply, Fault>;

    /// Opens the stream of messages that answer no request, or resumes the stream of an event.
    async fn listen(&self, headers: &HeaderMap, after: Option<&HeaderValue>) -> Result<Reply, Fault>;

    /// Ends the session.
    async fn close(&self, headers: &HeaderMap) -> Result<Reply, Fault>;
}

/// Call it before a write. Under load the writes then go out together, and the peer is woken once for
/// all of them, which saves a sixth of a small call's CPU.
pub async fn let_others_read() {
    tokio::task::yield_now().await;
}

pub struct Reply {
    pub head: Head,
    pub body: Body,
}

/// A status, and the headers that are passed on. A stdio server's is a plain 200 or 202.
#[derive(Debug, Default)]
pub struct Head {
    pub status: StatusCode,
    pub headers: HeaderMap,
}

impl From<StatusCode> for Head {
    fn from(status: StatusCode) -> Self {
        Self { status, headers: HeaderMap::new() }
    }
}

pub enum Body {
    Empty,
    Whole(Frame),
    Events(Events),
    /// An error status without a JSON-RPC message, and what can safely be said of it.
    Rejected(String),
}

pub type Events = BoxStream<'static, Result<Event, Fault>>;

/// Each reads on from "the MCP server".
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot be reached: {0}")]
    Unreachable(String),
    #[error("broke off before it answered: {0}")]
    Broken(String),
    #[error("{0}")]
    Exited(String),
    /// The stream goes on after this one.
    #[error("sent a message that {0}")]
    Unreadable(Unreadable, Remains),
    #[error("{0}")]
    Unsupported(String),
    #[error("sent more than limits.messageBytes that the agent did not read")]
    Unread,
}
