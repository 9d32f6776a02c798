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
pub(super) struct Failure(pub(super) StatusCode, pub(super) &'static str, pub(super) String);

impl Failure {
    pub(super) fn into_response(self, vendor: Vendor) -> Response<Body> {
        let Self(status, code, message) = self;
        let mut response = whole(JSON, vendor.error(status.as_u16(), code, &message).to_string());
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
        Self(status, refusal.reason.into(), refusal.sentence())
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
