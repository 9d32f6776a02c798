//! Keys of `_meta`.

use std::borrow::Cow;

use http::HeaderMap;

pub use super::member::{
    CAPABILITIES, PROGRESS_TOKEN, PROTOCOL_VERSION, RELATED_TASK, SUBSCRIPTION_ID, TRACEPARENT,
};
use super::{Frame, MAX_ID_BYTES};

pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";

/// The legacy task that a message says it is part of. No task has a longer id than `MAX_ID_BYTES`.
pub fn related_task(frame: &Frame) -> Option<Cow<'_, str>> {
    frame.meta().object(RELATED_TASK)?.string("taskId").filter(|id| id.len() <= MAX_ID_BYTES)
}

/// The trace id of a well-formed W3C `traceparent`. Anything else must not reach a header or a log.
pub fn trace_id(traceparent: &str) -> Option<&str> {
    let is_hex = |part: &str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let parts = || traceparent.split('-');
    (parts().map(str::len).eq([2, 32, 16, 2]) && parts().all(is_hex)).then(|| parts().nth(1))?
}

/// A message's trace context, if it is well formed.
pub fn traceparent(message: &Frame, headers: &HeaderMap) -> Option<String> {
    let in_header = || Some(headers.get(TRACEPARENT)?.to_str().ok()?.into());
    message
        .meta()
        .string(TRACEPARENT)
        .or_else(in_header)
        .filter(|text| trace_id(text).is_some())
        .map(String::from)
}
