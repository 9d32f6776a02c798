//! A notification of the agent's, or its response to a request.

use std::sync::Arc;
use std::task::Poll;

use http::{HeaderMap, StatusCode};

use super::session;
use crate::mcp::headers::SESSION;
use crate::mcp::{Era, Frame, Id, Member, Method};
use crate::relay::doors::Doors;
use crate::relay::driver::{ListenerStatus, Route, Session};
use crate::relay::output::{Outbox, Output, Rejection};
use crate::relay::state::{Front, Scope};
use crate::relay::upstream::{listener, reply};
use crate::transport::Reply;

pub(super) async fn serve(
    route: &Arc<Route>,
    message: &Frame,
    headers: &HeaderMap,
    out: &Outbox,
) -> Result<(), Rejection> {
    let session = session::enter(route, headers.get(SESSION))?;
    if session.listener().status() == ListenerStatus::Paused {
        listener::ready(&session, &Doors).await;
    }
    let is_for_sluice = session.state().take_response(session.id, message)
        // Without an id it could not pass the gate.
        || message.method() == Method::CreateMessage
        || (message.method() == Method::RootsChanged && route.server().rules.roots.is_some());
    let reply = match message.member(Member::RequestId).filter(|_| message.method() == Method::Cancelled) {
        _ if is_for_sluice => None,
        Some(id) => cancel(&session, message, &Id::new(id), headers).await?,
        None => Some(reply::accepted(route, session.upstream().send(message, headers)).await?),
    };
    let Some(reply) = reply else {
        out.finish(Output::Whole(StatusCode::ACCEPTED.into(), None));
        return Ok(());
    };
    session.state().note_status(session.id, reply.head.status, headers);
    if message.method() == Method::Initialized && !session.ended().is_cancelled() {
        listener::start(&session, &Doors);
    }
    out.finish(session::acknowledgement(route, reply));
    Ok(())
}

/// Ends the call that the agent knows by `id`. `None` if the server need not be sent the notification.
async fn cancel(
    session: &Session,
    notification: &Frame,
    id: &Id,
    headers: &HeaderMap,
) -> Result<Option<Reply>, Rejection> {
    let route = &session.route;
    // Several HTTP clients without a session may each have a request with that id.
    let ids_are_unique = session.scope == Scope::Own || route.front == Front::Stdio;
    let call = ids_are_unique.then(|| session.state().find_awaited(session.id, id)).flatten();
    let end_call = || call.iter().for_each(|(call, _)| session.state().end_call(*call));
    let notification = match &call {
        None if !ids_are_unique && route.is_child => return Ok(None),
        // The transport cancels a modern request, under whatever id the server knows it by.
        Some((_, request)) if request.era == Era::Modern => {
            end_call();
            return Ok(None);
        }
        // After an envelope, the agent knows the call by another id than the server does.
        Some((_, request)) if request.frame.id() != *id => {
            &notification.with_member(Member::RequestId, request.frame.raw_id())
        }
        _ => notification,
    };
    // A child is told first, while it is still known by which id. A remote server may be slow to accept it.
    let upstream = session.upstream();
    let mut sent = Box::pin(reply::accepted(route, upstream.send(notification, headers)));
    let early = futures::poll!(&mut sent);
    end_call();
    if let Poll::Ready(reply) = early { reply } else { sent.await }.map(Some)
}
