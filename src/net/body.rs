//! Reads a whole body, within limits.

use std::error::Error;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};

use crate::limits::{Account, Buffer, Exhausted};

/// For an agent's or a server's message, which may be large.
pub const REQUEST_BODY_TIMEOUT: Duration = Duration::from_mins(1);

pub enum BodyFault {
    TooLarge,
    NoMemory,
    Broken(String),
}

/// A whole body of at most `limit` bytes, counted against `memory`. One that says that it does not fit
/// is refused unread.
pub async fn read_body(
    body: impl Body<Data = Bytes, Error: Error>,
    limit: usize,
    memory: &Account,
) -> Result<Bytes, BodyFault> {
    let declared = usize::try_from(body.size_hint().lower()).ok().filter(|length| *length <= limit);
    let (mut body, mut buffer) = (pin!(body), Buffer::new(memory));
    buffer.try_reserve(declared.ok_or(BodyFault::TooLarge)?)?;
    while let Some(part) = body.frame().await {
        let part =
            part.map_err(|error| BodyFault::Broken(root_cause(&error)))?.into_data().unwrap_or_default();
        (buffer.len() + part.len() <= limit).ok_or(BodyFault::TooLarge)?;
        buffer.try_extend(&part)?;
    }
    Ok(buffer.freeze())
}

/// As `read_body`, for a body that has `timeout` to arrive.
pub async fn read_body_in_time(
    body: impl Body<Data = Bytes, Error: Error>,
    limit: usize,
    memory: &Account,
    timeout: Duration,
) -> Result<Bytes, BodyFault> {
    let late = |_| BodyFault::Broken(format!("it took more than {timeout:?}"));
    tokio::time::timeout(timeout, read_body(body, limit, memory)).await.map_err(late).flatten()
}

/// Throws away the body of a request that is refused. A client that is still sending would otherwise see
/// a broken connection in place of the refusal, and try again.
pub fn discard(body: Incoming, limit: usize) {
    let mut body = Limited::new(body, limit);
    tokio::spawn(tokio::time::timeout(REQUEST_BODY_TIMEOUT, async move {
        while let Some(Ok(_)) = body.frame().await {}
    }));
}

/// The innermost error says what happened, such as "Connection refused", and holds no URL.
pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

impl From<Exhausted> for BodyFault {
    fn from(Exhausted: Exhausted) -> Self {
        Self::NoMemory
    }
}
