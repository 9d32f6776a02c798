//! Finding the session that a message belongs to, and ending it.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, StatusCode};

use crate::mcp::headers::SESSION;
use crate::mcp::{Kind, build, code, inputs};
use crate::relay::doors::Doors;
use crate::relay::driver::{Route, SessionGuard};
use crate::relay::output::{Output, Rejection};
use crate::relay::state::Scope;
use crate::relay::upstream::{listener, reply};
use crate::transport::{Body, Reply};

/// A new session, for a handshake.
pub(super) fn begin(route: &Arc<Route>) -> Result<SessionGuard, Rejection> {
    SessionGuard::in_new_session(route).inspect(listen_to_child)
}

/// The session with this `Mcp-Session-Id`, or the shared one if there is no id.
pub(super) fn enter(route: &Arc<Route>, name: Option<&HeaderValue>) -> Result<SessionGuard, Rejection> {
    SessionGuard::enter(route, name).inspect(listen_to_child)
}

/// As `enter`, for a GET or a DELETE.
pub(super) fn enter_without_message(
    route: &Arc<Route>,
    headers: &HeaderMap,
) -> Result<SessionGuard, Rejection> {
    if route.is_child && !headers.contains_key(SESSION) {
        return Err(Rejection::invalid(
            StatusCode::METHOD_NOT_ALLOWED,
            "Sluice: without a session, only POST is allowed.",
        ));
    }
    enter(route, headers.get(SESSION))
}

pub(crate) async fn delete(route: &Arc<Route>, headers: &HeaderMap) -> Result<Output, Rejection> {
    let session = enter_without_message(route, headers)?;
    let reply = reply::accepted(route, session.upstream().close(headers)).await?;
    // With 405 the server keeps its side, but the agent has left all the same.
    if session.scope == Scope::Own
        && !matches!(reply.head.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
    {
        session.end();
    }
    Ok(acknowledgement(route, reply))
}

/// A reply that answers no request, and so has no use for any message but an error.
pub(super) fn acknowledgement(route: &Route, Reply { head, body }: Reply) -> Output {
    let error = match body {
        Body::Whole(frame) if frame.kind() == Kind::Error && !inputs::may_carry_sampling(&frame) => {
            Some(frame)
        }
        Body::Rejected(cause) => {
            Some(build::error("null", code::INTERNAL, &format!("The MCP server `{}` {cause}.", route.name)))
        }
        _ => None,
    };
    Output::Whole(head, error)
}

/// A child may send a request of its own at any time, and its exit ends the session.
fn listen_to_child(session: &SessionGuard) {
    if session.route.is_child {
        listener::start(session, &Doors);
    }
}
