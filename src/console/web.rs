//! What every request passes through, and every response carries.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use serde::Serialize;
use serde_json::json;
use tokio::time::timeout;

use super::api::Call;
use super::{Console, assets};
use crate::net::body::{BodyFault, read_body};
use crate::protocol::KeeperFault;

/// Room for an edit of the largest prompt.
const MAX_BODY_BYTES: usize = 8 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self' data:; media-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    // A prompt must not reach the browser's disk.
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub(super) type Response = http::Response<Full<Bytes>>;

/// A sentence for the caller. It is never logged.
pub(super) struct Fault(StatusCode, String);

pub(super) async fn handle(console: &Console, request: Request<Incoming>) -> Response {
    let mut response = route(console, request).await.unwrap_or_else(Fault::into_response);
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn route(console: &Console, request: Request<Incoming>) -> Result<Response, Fault> {
    let (head, body) = request.into_parts();
    let Some(path) = head.uri.path().strip_prefix("/api/") else {
        let asset =
            assets::find(head.uri.path()).filter(|_| matches!(head.method, Method::GET | Method::HEAD));
        return asset.map(|(kind, text)| typed(kind, text.into())).ok_or_else(Fault::no_such_path);
    };
    let identify = || console.settings().access.identify(&head.headers);
    // Before the body, so that an unknown caller cannot make the console hold one.
    let user = identify()?;
    let body = match timeout(BODY_TIMEOUT, read_body(body, MAX_BODY_BYTES)).await {
        Ok(Ok(body)) => body,
        Ok(Err(BodyFault::TooLarge)) => {
            return Err(Fault::new(StatusCode::PAYLOAD_TOO_LARGE, "The body is over 8 MiB."));
        }
        _ => return Err(Fault::invalid("The body did not arrive.")),
    };
    let response = Call { console, user: &user, head: &head, body: &body }.route(path).await?;
    // A user who was removed during a long poll gets no result.
    if head.method == Method::GET { identify().and(Ok(response)) } else { Ok(response) }
}

pub(super) fn json(body: &impl Serialize) -> Response {
    // Only a map with keys that are not strings can fail, and no response has one.
    typed("application/json", serde_json::to_vec(body).unwrap_or_default().into())
}

fn typed(kind: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

impl Fault {
    pub(super) fn new(status: StatusCode, sentence: impl Into<String>) -> Self {
        Self(status, sentence.into())
    }

    pub(super) fn invalid(sentence: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, sentence.to_string())
    }

    pub(super) fn missing(sentence: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, sentence)
    }

    pub(super) fn no_such_path() -> Self {
        Self::missing("The console has no such method and path.")
    }

    fn into_response(self) -> Response {
        let mut response = json(&json!({"error": self.1}));
        *response.status_mut() = self.0;
        if self.0 == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<KeeperFault> for Fault {
    fn from(fault: KeeperFault) -> Self {
        match fault {
            KeeperFault::Invalid(cause) => Self::invalid(cause),
            fault => Self::new(StatusCode::SERVICE_UNAVAILABLE, fault.to_string()),
        }
    }
}
