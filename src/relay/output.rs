//! What goes back to the agent for one of its messages.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use http::StatusCode;

use crate::domain::Name;
use crate::limits::queue::{self, MemorySize, Receiver, Sender};
use crate::mcp::{Frame, Kind, build, code};
use crate::transport::{Event, Fault, Head};

/// How far the server may run ahead of the agent on one request's stream.
pub(super) const READ_AHEAD: usize = 256 << 10;

/// Over HTTP, the first output decides the status, and whether the reply is a stream.
pub(super) enum Output {
    Head(Head),
    Event(Event),
    Whole(Head, Option<Frame>),
    /// The responses to a batch, as a JSON array.
    Batch(StatusCode, Bytes),
}

pub(super) type Outbox = Sender<Output>;

impl Output {
    /// For a stream that has begun, or stdio. An HTTP error need not name the request that it
    /// answers, but here nothing else would tell the agent.
    pub(super) fn into_event(self, request: Option<&Frame>) -> Option<Event> {
        match (self, request.filter(|request| request.kind() == Kind::Request)) {
            (Self::Event(event), _) => Some(event),
            (Self::Whole(_, Some(frame)), Some(request)) if frame.raw_id() == request.raw_id() => {
                Some(frame.into())
            }
            (Self::Whole(_, Some(frame)), Some(request)) => Some(frame.with_id(request.raw_id()).into()),
            _ => None,
        }
    }

    pub(super) fn without_id(self) -> Self {
        match self {
            Self::Event(event) if event.id.is_some() => Self::Event(event.without_id()),
            other => other,
        }
    }
}

impl MemorySize for Output {
    fn memory_size(&self) -> usize {
        match self {
            Self::Event(event) => event.memory_size(),
            _ => size_of::<Self>(),
        }
    }
}

/// An error of Sluice's own.
pub(super) struct Rejection {
    pub(super) status: StatusCode,
    pub(super) code: i32,
    pub(super) message: String,
}

impl Rejection {
    /// With status 200, because most clients show the text of a JSON-RPC error only then.
    pub(super) fn new(code: i32, message: impl Into<String>) -> Self {
        Self { status: StatusCode::OK, code, message: message.into() }
    }

    pub(super) fn invalid(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, ..Self::new(code::INVALID_REQUEST, message) }
    }

    pub(super) fn of(server: &Name, fault: &Fault) -> Self {
        tracing::warn!(%server, "the server {fault}");
        Self::new(code::INTERNAL, format!("Sluice: the MCP server `{server}` {fault}."))
    }

    pub(super) fn over_limit(what: &str, key: &str, limit: u32) -> Self {
        Self::new(code::INTERNAL, format!("Sluice: this server has {limit} {what} already (limits.{key})."))
    }

    /// `message` is the agent's, if it sent one that could be read.
    pub(super) fn answer(self, message: Option<&Frame>) -> Output {
        let request = message.filter(|message| message.kind() == Kind::Request);
        let status =
            if request.is_none() && self.status.is_success() { StatusCode::BAD_GATEWAY } else { self.status };
        Output::Whole(
            status.into(),
            Some(build::error(request.map_or("null", Frame::raw_id), self.code, &self.message)),
        )
    }
}

/// Runs some work as its outputs are read, on the reader's own task. Dropping it stops the work.
pub(super) struct Outputs {
    work: Option<BoxFuture<'static, ()>>,
    outputs: Receiver<Output>,
}

impl Outputs {
    pub(super) fn of<Work: Future<Output = ()> + Send + 'static>(
        capacity: usize,
        work: impl FnOnce(Outbox) -> Work,
    ) -> Self {
        let (outbox, outputs) = queue::channel(capacity);
        Self { work: Some(Box::pin(work(outbox))), outputs }
    }
}

impl Stream for Outputs {
    type Item = Output;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Output>> {
        // With no waker, since what the work sends now would otherwise wake this task for nothing.
        if let Some(Some(output)) = self.outputs.next().now_or_never() {
            return Poll::Ready(Some(output));
        }
        if self.work.as_mut().is_some_and(|work| work.as_mut().poll(context).is_ready()) {
            self.work = None;
            self.outputs.close();
        }
        self.outputs.poll_next_unpin(context)
    }
}
