//! A request whose caller is known, which every handler takes.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, Request, State};
use axum::middleware::Next;
use bytes::Bytes;
use http::request::Parts;
use http::{Method, StatusCode};

use super::input::Input;
use super::reply::ApiResult;
use crate::console::access::User;
use crate::console::error::ApiError;
use crate::console::state::ConsoleState;
use crate::limits::Account;
use crate::net::body::{BodyFault, read_body_in_time};
use crate::net::inbound::Inbound;

/// Room for an edit of the largest prompt.
const MAX_BODY_BYTES: usize = 8 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct ApiCall {
    pub(super) console: Arc<ConsoleState>,
    pub(super) user: Arc<User>,
    pub(super) head: Parts,
    pub(super) body: Bytes,
}

impl FromRequest<Arc<ConsoleState>> for ApiCall {
    type Rejection = ApiError;

    async fn from_request(request: Request, console: &Arc<ConsoleState>) -> Result<Self, ApiError> {
        let (head, body) = request.into_parts();
        // Before the body, so that an unknown caller cannot make the console hold one.
        let user = console.settings().access.identify(&head.headers)?;
        head.extensions.get().into_iter().for_each(Inbound::trust);
        let body = read_body_in_time(body, MAX_BODY_BYTES, &Account::unlimited(), BODY_TIMEOUT)
            .await
            .map_err(|fault| match fault {
                BodyFault::TooLarge | BodyFault::NoMemory => {
                    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "The body is over 8 MiB.")
                }
                BodyFault::Broken(_) => ApiError::invalid("The body did not arrive."),
            })?;
        Ok(Self { console: console.clone(), user, head, body })
    }
}

impl ApiCall {
    pub(super) fn input(&self) -> Result<Input, ApiError> {
        Input::read(self.head.uri.query().unwrap_or_default(), &self.body)
    }

    /// The id or name that ends the path. None needs escaping, so it is taken as it was written.
    pub(super) fn id(&self) -> &str {
        self.head.uri.path().rsplit('/').next().unwrap_or_default()
    }
}

/// A user who was removed during a long poll gets no result.
pub(super) async fn identify_again(
    State(console): State<Arc<ConsoleState>>,
    request: Request,
    next: Next,
) -> ApiResult {
    let headers = (request.method() == Method::GET).then(|| request.headers().clone());
    let response = next.run(request).await;
    if let Some(headers) = headers.filter(|_| response.status().is_success()) {
        console.settings().access.identify(&headers)?;
    }
    Ok(response)
}
