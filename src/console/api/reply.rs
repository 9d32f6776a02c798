//! What a handler returns.

use axum::response::Response;
use serde::Serialize;

use crate::console::error::ApiError;
use crate::console::response;

pub(super) type ApiResult = Result<Response, ApiError>;

pub(super) fn reply(body: &impl Serialize) -> ApiResult {
    Ok(response::json(body))
}

pub(super) fn list(items: impl IntoIterator<Item: Serialize>, next_cursor: Option<String>) -> ApiResult {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct List<T> {
        items: Vec<T>,
        next_cursor: Option<String>,
    }
    reply(&List { items: items.into_iter().collect(), next_cursor })
}
