//! The agent's GET: the session's own stream, or that of an earlier request.

use std::mem::DropGuard;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;

use super::{request, session};
use crate::mcp::headers::{self, LAST_EVENT_ID};
use crate::mcp::{Method, build, inputs};
use crate::relay::doors::Doors;
use crate::relay::driver::{CallGuard, ListenerStatus, Route, Session};
use crate::relay::output::{Outbox, Output, Outputs, Rejection};
use crate::relay::state::Scope;
use crate::relay::upstream::events::{EventReader, Item, Source};
use crate::relay::upstream::{listener, reply};
use crate::transport::{Body, Events, Fault, Head};

pub(crate) fn get(route: &Arc<Route>, headers: HeaderMap) -> Outputs {
    let route = route.clone();
    // Sampling requests queue behind this stream, so a slow reader gets more slack here.
    Outputs::of(route.limits.message_bytes.0, async move |out| {
        serve(&route, headers, &out)
            .await
            .unwrap_or_else(|rejection| out.finish(rejection.into_output(None)));
    })
}

async fn serve(route: &Arc<Route>, headers: HeaderMap, out: &Outbox) -> Result<(), Rejection> {
    let session = session::enter_without_message(route, &headers)?;
    let after = headers.get(LAST_EVENT_ID).filter(|_| !route.is_child).map(headers::detached);
    if session.scope == Scope::Shared || after.as_ref().is_some_and(|id| !session.listener().has_sent(id)) {
        return Box::pin(resume(&session, &headers, after.as_ref(), out)).await;
    }
    // Sluice holds the server's stream, so the server must vouch for other credentials first.
    if !route.is_child && !session.state().has_accepted(session.id, &headers) {
        let ping = build::request(&build::fresh_id(), Method::Ping, "{}");
        let reply = Box::pin(reply::accepted(route, session.upstream().send(&ping, &headers))).await?;
        session.state().note_status(session.id, reply.head.status, &headers);
        if !reply.head.status.is_success() {
            out.finish(session::acknowledgement(route, reply));
            return Ok(());
        }
    }
    // They would keep the connection's read buffer alive for as long as the stream lasts.
    drop(headers);
    attach(&session, after, out).await
}

/// Feeds the agent from the stream that Sluice holds.
async fn attach(session: &Session, after: Option<HeaderValue>, out: &Outbox) -> Result<(), Rejection> {
    listener::ready(session, &Doors).await;
    if session.ended().is_cancelled() {
        return Err(Rejection::session_ended());
    }
    if session.listener().status() == ListenerStatus::NotOffered {
        return Err(Rejection::invalid(
            StatusCode::METHOD_NOT_ALLOWED,
            "Sluice: this server offers no GET stream.",
        ));
    }
    out.try_send(Output::Head(Head::default()));
    let replaced = session.listener().attach(out, after);
    session.state().open_get_stream(session.id);
    let _close = DropGuard::new(session, |session| session.state().close_get_stream(session.id));
    // It may have been paused while this waited.
    listener::start(session, &Doors);
    session.ended().run_until_cancelled(replaced.cancelled()).await;
    Ok(())
}

/// A stream that is not Sluice's own: that of an earlier request, or of a server without sessions.
async fn resume(
    session: &Session,
    headers: &HeaderMap,
    after: Option<&HeaderValue>,
    out: &Outbox,
) -> Result<(), Rejection> {
    let route = &session.route;
    if let Some(after) = after
        && let Some(call) = CallGuard::resume(route, out, |state| state.resume_stream(session.id, after))
    {
        request::resume(call, headers, after, out).await;
        return Ok(());
    }
    let reply = session.upstream().listen(headers, after).await.map_err(|fault| route.rejection(&fault))?;
    match reply.body {
        Body::Events(events) => {
            out.send(Output::Head(reply.head)).await;
            session.ended().run_until_cancelled(relay_unclaimed(session, headers, events, out)).await;
        }
        _ => out.finish(session::acknowledgement(route, reply)),
    }
    Ok(())
}

/// Relays a stream that belongs to no request that Sluice knows of.
async fn relay_unclaimed(session: &Session, headers: &HeaderMap, events: Events, out: &Outbox) {
    let source = Source { session, call: None, headers: Some(headers), is_resumed: true };
    let mut reader = EventReader { events, source, cursor: &Mutex::default(), interceptor: &Doors };
    while let Ok(Some(item)) = reader.next().await {
        if let Item::Response(_, response) = &item {
            session.state().stray_response(session.id, response);
        }
        let event = match item {
            Item::Response(_, response) if inputs::may_carry_sampling(&response) => {
                let fault = Fault::Unsupported("asked for a completion after its call had ended".into());
                let Rejection { code, message, .. } = session.route.rejection(&fault);
                build::error(response.raw_id(), code, &message).into()
            }
            Item::Response(event, _) | Item::Event(event) => event,
        };
        out.send(Output::Event(event)).await;
    }
}
