//! What Streamable HTTP asks of a server, done for a child that knows only stdio.

use http::{HeaderMap, StatusCode};

use super::output::Rejection;
use crate::mcp::headers::{self, SESSION, VERSION};
use crate::mcp::{Era, Frame, Method, code, meta};

const FIRST_MODERN_VERSION: &[u8] = b"2026-07-28";

pub(super) fn check(request: &Frame, era: Era, headers: &HeaderMap) -> Result<(), Rejection> {
    let bad = |code, message: String| Err(Rejection { status: StatusCode::BAD_REQUEST, code, message });
    if era == Era::Legacy && (request.method() == Method::Initialize || headers.contains_key(SESSION)) {
        return Ok(());
    }
    if era == Era::Legacy
        && headers.get(VERSION).is_none_or(|version| version.as_bytes() < FIRST_MODERN_VERSION)
    {
        return bad(
            code::INVALID_REQUEST,
            "Sluice: this request has no Mcp-Session-Id. Begin with `initialize`.".into(),
        );
    }
    if let Some(key) =
        [meta::PROTOCOL_VERSION, meta::CAPABILITIES].iter().find(|key| request.meta().get(key).is_none())
    {
        return bad(code::INVALID_PARAMS, format!("Sluice: `_meta` has no `{key}`."));
    }
    match headers::mismatch(request, headers) {
        Some(name) => bad(
            code::HEADER_MISMATCH,
            format!("Sluice: the {name} header is missing, or differs from the body."),
        ),
        None => Ok(()),
    }
}

/// An error that only a modern server gives.
pub(super) fn is_modern_error(response: &Frame) -> bool {
    matches!(
        response.error_code(),
        Some(code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION)
    )
}

/// The status of a modern response.
pub(super) fn status(response: &Frame) -> StatusCode {
    match response.error_code() {
        Some(code::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        _ if is_modern_error(response) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}
