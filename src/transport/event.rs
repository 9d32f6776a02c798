use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;

use crate::limits::queue::MemorySize;
use crate::mcp::Frame;

/// One item of a stream: a message, or an SSE event without one, such as a keep-alive.
#[derive(Clone, Debug, Default)]
pub struct Event {
    pub frame: Option<Frame>,
    /// The SSE id, from which the stream can be resumed.
    pub id: Option<HeaderValue>,
    pub retry: Option<Duration>,
    /// The SSE event as it arrived, if it may go on like that.
    pub(super) wire: Option<Bytes>,
}

impl Event {
    pub fn keep_alive() -> Self {
        Self { wire: Some(Bytes::from_static(b": waiting\n\n")), ..Self::default() }
    }

    /// The same place in the stream, with another message.
    pub fn replaced(self, frame: Frame) -> Self {
        Self { frame: Some(frame), wire: None, ..self }
    }

    /// For a stream other than the one that it came on, where its id would mislead.
    pub fn without_id(self) -> Self {
        Self { frame: self.frame, ..Self::default() }
    }

    pub fn into_sse(self) -> Bytes {
        if let Some(wire) = self.wire {
            return wire;
        }
        let mut wire = Vec::with_capacity(self.memory_size());
        let mut field = |name: &[u8], value: &[u8]| {
            [name, value, b"\n"].iter().for_each(|part| wire.extend_from_slice(part))
        };
        if let Some(id) = &self.id {
            field(b"id: ", id.as_bytes());
        }
        if let Some(retry) = self.retry {
            field(b"retry: ", retry.as_millis().to_string().as_bytes());
        }
        if let Some(frame) = &self.frame {
            field(b"event: message\ndata: ", &frame.line());
        }
        wire.push(b'\n');
        match &self.frame {
            Some(frame) => frame.guard_copy(wire),
            None => wire.into(),
        }
    }
}

impl From<Frame> for Event {
    fn from(frame: Frame) -> Self {
        Self { frame: Some(frame), ..Self::default() }
    }
}

impl MemorySize for Event {
    fn memory_size(&self) -> usize {
        let message = self.frame.as_ref().map(|frame| frame.bytes().len());
        let id = self.id.as_ref().map_or(0, HeaderValue::len);
        size_of::<Self>() + id + self.wire.as_ref().map(Bytes::len).or(message).unwrap_or(0)
    }
}
