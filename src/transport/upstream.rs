//! What both transports give their callers.

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::event::Event;
use crate::limits::queue::MemorySize;
use crate::mcp::{Frame, Kind, MAX_ID_BYTES, MessageId, Unreadable};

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

impl Reply {
    /// Reads on to the response, for a client that has no use for what comes before it.
    pub async fn response_to(self, request: &Frame) -> Result<(Head, Option<Frame>), Fault> {
        match self.body {
            Body::Whole(frame) => {
                return self.head.check_answers(&frame, request).map(|()| (self.head, Some(frame)));
            }
            Body::Events(mut events) => {
                while let Some(event) = events.next().await {
                    if let Some(response) = event?.frame.filter(|frame| frame.answers(request)) {
                        return Ok((self.head, Some(response)));
                    }
                }
            }
            Body::Empty | Body::Rejected(_) => {}
        }
        Ok((self.head, None))
    }
}

/// A status, and the headers that are passed on. A stdio server's is a plain 200 or 202.
#[derive(Debug, Default)]
pub struct Head {
    pub status: StatusCode,
    pub headers: HeaderMap,
}

impl Head {
    /// For a response that is the whole body. An HTTP error is about its request, whatever id it has.
    pub fn check_answers(&self, response: &Frame, request: &Frame) -> Result<(), Fault> {
        (response.answers(request) || (!self.status.is_success() && response.kind() == Kind::Error))
            .ok_or_else(|| Fault::Unsupported("answered with the id of another request".into()))
    }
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
    Unreadable(Unreadable, MessageId),
    #[error("{0}")]
    Unsupported(String),
    #[error("sent more than limits.messageBytes that the agent did not read")]
    Unread,
}

impl Fault {
    pub fn long_id() -> Self {
        Self::Unreadable(Unreadable::LongId(MAX_ID_BYTES), MessageId::Unknown)
    }
}

impl MemorySize for Fault {
    fn memory_size(&self) -> usize {
        MAX_ID_BYTES
    }
}
