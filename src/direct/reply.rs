//! The door's responses.

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Frame;

use crate::codec::Vendor;
use crate::domain::{Reason, Refusal};
use crate::limits::Shortage;
use crate::relay::front::http::Body;

pub(super) const JSON: &str = "application/json";
pub(super) const EVENTS: &str = "text/event-stream";

/// Always a status that no SDK retries.
pub(super) struct Failure {
    status: StatusCode,
    code: &'static str,
    message: String,
    /// Of a refusal's row.
    id: Option<Box<str>>,
}

impl Failure {
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), id: None }
    }

    pub(super) fn into_response(self, vendor: Vendor) -> Response<Body> {
        let Self { status, code, message, id } = self;
        let mut response = whole(JSON, vendor.error(status.as_u16(), code, &message).to_string());
        if let Some(id) = id.and_then(|id| HeaderValue::from_str(&id).ok()) {
            // Where the SDKs of OpenAI and of Anthropic look for an error's `request_id`.
            response.headers_mut().insert("x-request-id", id.clone());
            response.headers_mut().insert("request-id", id);
        }
        *response.status_mut() = status;
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        response
    }
}

impl From<Shortage> for Refusal {
    fn from(shortage: Shortage) -> Self {
        Self::new(Reason::Overloaded, shortage.to_string())
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let is_malformed = matches!(refusal.reason, Reason::Invalid | Reason::TooLarge);
        let status = if is_malformed { StatusCode::BAD_REQUEST } else { StatusCode::FORBIDDEN };
        Self { status, code: refusal.reason.into(), message: refusal.sentence(), id: refusal.id }
    }
}

pub(super) fn whole(kind: &'static str, body: impl Into<Bytes>) -> Response<Body> {
    of_kind(kind, Either::Left(Full::new(body.into())))
}

/// JSON that is written as the server reads it.
pub(super) fn in_parts(parts: impl Iterator<Item = Vec<u8>> + Send + 'static) -> Response<Body> {
    of_kind(
        JSON,
        Either::Right(StreamBody::new(stream::iter(parts).map(|part| Ok(Frame::data(part.into()))).boxed())),
    )
}

fn of_kind(kind: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
