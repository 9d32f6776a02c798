//! What Streamable HTTP asks of a server, done for a child that knows only stdio, and for a bridged server.

use http::{HeaderMap, StatusCode};

use crate::mcp::headers::{self, SESSION};
use crate::mcp::{Era, Frame, Method, ToolParams, code, meta};
use crate::relay::output::Rejection;

pub(crate) fn check(
    request: &Frame,
    era: Era,
    headers: &HeaderMap,
    tools: &ToolParams,
) -> Result<(), Rejection> {
    let bad = |code, message: String| Err(Rejection { status: StatusCode::BAD_REQUEST, code, message });
    let has_modern_header = headers::names_modern_version(headers);
    // A child would take a modern `initialize` for the legacy handshake.
    if request.method() == Method::Initialize
        && request.meta().get(meta::PROTOCOL_VERSION).is_some()
        && has_modern_header
    {
        let message = "Sluice: this protocol version has no `initialize`.".into();
        return Err(Rejection { status: StatusCode::NOT_FOUND, code: code::METHOD_NOT_FOUND, message });
    }
    if era == Era::Legacy && (request.method() == Method::Initialize || headers.contains_key(SESSION)) {
        return Ok(());
    }
    if era == Era::Legacy && !has_modern_header {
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
    match headers::mismatch(request, headers).or_else(|| tools.mismatch(request, headers)) {
        Some(name) => bad(
            code::HEADER_MISMATCH,
            format!("Sluice: the {name} header is missing, or differs from the body."),
        ),
        None => Ok(()),
    }
}

/// The status of a modern response.
pub(crate) fn status(response: &Frame) -> StatusCode {
    match response.error_code() {
        Some(code::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        other if code::is_modern(other) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}
