use bytes::Bytes;
use http::StatusCode;

use crate::limits::queue::{MemorySize, Sender};
use crate::mcp::{Frame, Kind};
use crate::transport::{Event, Head};

/// Over HTTP, the first output decides the status, and whether the reply is a stream.
pub(crate) enum Output {
    Head(Head),
    Event(Event),
    Whole(Head, Option<Frame>),
    /// The responses to a batch, as a JSON array.
    Batch(StatusCode, Bytes),
}

pub(crate) type Outbox = Sender<Output>;

impl Output {
    /// A response that Sluice gives itself.
    pub(crate) fn own(response: Frame) -> Self {
        Self::Whole(Head::default(), Some(response))
    }

    /// For a stream that has begun, or stdio. An HTTP error need not name the request that it
    /// answers, but here nothing else would tell the agent.
    pub(crate) fn into_event(self, request: Option<&Frame>) -> Option<Event> {
        match (self, request.filter(|request| request.kind() == Kind::Request)) {
            (Self::Event(event), _) => Some(event),
            (Self::Whole(_, Some(frame)), Some(request)) if frame.raw_id() == request.raw_id() => {
                Some(frame.into())
            }
            (Self::Whole(_, Some(frame)), Some(request)) => Some(frame.with_id(request.raw_id()).into()),
            _ => None,
        }
    }

    pub(crate) fn without_id(self) -> Self {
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
