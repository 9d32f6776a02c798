use http::StatusCode;

use super::item::Output;
use crate::mcp::Frame;
use crate::transport::{Event, Head};

/// The response to a request, and how it came.
pub(crate) struct Response {
    /// Set if it was the whole of an HTTP reply.
    pub(crate) head: Option<Head>,
    pub(crate) frame: Frame,
    /// Its place on a stream.
    event: Event,
}

impl Response {
    pub(crate) fn whole(head: Head, frame: Frame) -> Self {
        Self { head: Some(head), frame, event: Event::default() }
    }

    pub(crate) fn streamed(event: Event, frame: Frame) -> Self {
        Self { head: None, frame, event }
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.head.as_ref().map_or(StatusCode::OK, |head| head.status)
    }

    pub(crate) fn replaced(self, frame: Frame) -> Self {
        Self { event: self.event.replaced(frame.clone()), frame, ..self }
    }

    /// With the request's id exactly as it came, even if the server has rounded or respelled it.
    pub(crate) fn with_id_of(self, request: &Frame) -> Self {
        if self.frame.raw_id() == request.raw_id() || !self.status().is_success() {
            return self;
        }
        let frame = self.frame.with_id(request.raw_id());
        self.replaced(frame)
    }

    pub(crate) fn into_output(self) -> Output {
        match self.head {
            Some(head) => Output::Whole(head, Some(self.frame)),
            None => Output::Event(self.event),
        }
    }
}
