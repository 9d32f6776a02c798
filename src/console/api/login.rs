//! Logging in and out of the page.

use http::header::SET_COOKIE;
use serde_json::{Value, json};

use super::call::ApiCall;
use super::reply::{ApiResult, reply};
use crate::console::access::bearer;
use crate::console::error::ApiError;
use crate::console::{response, session};

pub(super) async fn user(call: ApiCall) -> ApiResult {
    reply(&*call.user)
}

/// Only for the token itself, or a session could renew itself for ever.
pub(super) async fn log_in(call: ApiCall) -> ApiResult {
    let has_token = bearer(&call.head.headers).is_some_and(|token| call.user.has_token(token));
    let secret = call.user.secret.as_ref().filter(|_| has_token);
    let secret = secret.ok_or_else(|| ApiError::invalid("Logging in needs the token."))?;
    let settings = call.console.settings();
    let is_https = settings.url.as_ref().is_some_and(|url| url.scheme() == "https")
        || call.head.headers.get("origin").is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let (cookie, proof) = session::begin(secret, &settings.access.cookie, is_https);
    with_cookie(&json!({"csrf": proof}), cookie)
}

pub(super) async fn log_out(call: ApiCall) -> ApiResult {
    with_cookie(&json!({}), session::end(&call.console.settings().access.cookie))
}

fn with_cookie(body: &Value, cookie: String) -> ApiResult {
    let mut response = response::json(body);
    response.headers_mut().insert(SET_COOKIE, cookie.try_into().map_err(ApiError::invalid)?);
    Ok(response)
}
