//! Reads a whole body, within limits.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body;
use tower::BoxError;

/// For an agent's or a server's message, which may be large.
pub const REQUEST_BODY_TIMEOUT: Duration = Duration::from_mins(1);

pub enum BodyFault {
    TooLarge,
    Broken(String),
}

/// A whole body of at most `limit` bytes. One that says it is larger is refused unread.
pub async fn read_body(
    body: impl Body<Data = Bytes, Error: Into<BoxError>>,
    limit: usize,
) -> Result<Bytes, BodyFault> {
    if body.size_hint().lower() > limit as u64 {
        return Err(BodyFault::TooLarge);
    }
    match Limited::new(body, limit).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(BodyFault::TooLarge),
        Err(error) => Err(BodyFault::Broken(root_cause(&*error))),
    }
}

/// As `read_body`, for a body that a client sends, which has `timeout` to arrive.
pub async fn read_request_body(
    body: impl Body<Data = Bytes, Error: Into<BoxError>>,
    limit: usize,
    timeout: Duration,
) -> Result<Bytes, BodyFault> {
    let late = |_| BodyFault::Broken(format!("it took more than {timeout:?}"));
    tokio::time::timeout(timeout, read_body(body, limit)).await.map_err(late).flatten()
}

/// The innermost error says what happened, such as "Connection refused", and holds no URL.
pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
