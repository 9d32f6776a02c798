//! What the console answers when a request fails.

use axum::response::{IntoResponse, Response};
use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, StatusCode};
use serde_json::json;

use super::response;
use crate::protocol::KeeperFault;

/// A sentence for the caller. It is never logged.
pub(super) struct ApiError(StatusCode, String);

impl ApiError {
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
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = response::json(&json!({"error": self.1}));
        *response.status_mut() = self.0;
        if self.0 == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<KeeperFault> for ApiError {
    fn from(fault: KeeperFault) -> Self {
        match fault {
            KeeperFault::Invalid(cause) => Self::invalid(cause),
            fault => Self::new(StatusCode::SERVICE_UNAVAILABLE, fault.to_string()),
        }
    }
}
