//! Every message from a server, but for the response to a request, passes here.

use std::sync::Arc;

use futures::StreamExt;

use super::call::Call;
use super::output::{Outbox, Output, Rejection};
use super::session::Session;
use super::{legacy, tasks};
use crate::mcp::{Era, Frame, Kind, Method, Remains, Unreadable, build, code, inputs};
use crate::transport::{Event, Events, Fault};

/// The stream that a message came on.
#[derive(Clone, Copy, Default)]
pub(super) struct Via<'a> {
    /// The request whose stream it is.
    pub(super) call: Option<&'a Arc<Call>>,
    pub(super) out: Option<&'a Outbox>,
    /// Whether it was resumed, and so may repeat itself.
    pub(super) replays: bool,
}

/// The event as the agent is to get it, or `None` if it ends here.
pub(super) async fn sift(session: &Arc<Session>, event: Event, via: Via<'_>) -> Option<Event> {
    let Some(frame) = &event.frame else { return Some(event) };
    match (frame.kind(), frame.method()) {
        (Kind::Notification, Method::TaskChanged | Method::TaskStatus) => {
            return match tasks::notified(session, frame, via.out).await {
                Ok(Some(shown)) => Some(event.replaced(shown)),
                Ok(None) => Some(event),
                Err(fault) => dropped(session, &fault),
            };
        }
        (Kind::Request, _) if legacy::take(session, frame, via).await => return None,
        (Kind::Notification, Method::Cancelled) if session.served.cancel(session, frame) => return None,
        _ => {}
    }
    if carries_sampling(frame) {
        return dropped(
            session,
            &Fault::Unsupported("sent a sampling request in a form that cannot be answered".into()),
        );
    }
    Some(event)
}

/// Whether a message is, holds or may hold a sampling request.
pub(super) fn carries_sampling(frame: &Frame) -> bool {
    let holds_one = || {
        inputs::of(frame)
            .map_or(true, |inputs| inputs.iter().any(|input| input.method == Method::CreateMessage))
    };
    frame.method() == Method::CreateMessage || holds_one()
}

/// The message goes no further. If it was a request, the server is not left waiting.
pub(super) async fn unreadable(session: &Arc<Session>, cause: &Unreadable, remains: Remains) {
    tracing::warn!(server = %session.route.name, "dropped a message from the server that {cause}");
    if let Remains::Request(id) = remains {
        let message = format!("Sluice: the request {cause}.");
        legacy::reply_now(session, build::error(&id, code::INVALID_REQUEST, &message)).await;
    }
}

/// A response that did not come on its request's stream. Says whether the agent may have it as it is.
pub(super) fn late_response(session: &Session, response: &Frame) -> bool {
    let id = response.id();
    let call = session
        .calls
        .lock()
        .find(|call| call.era == Era::Legacy && call.task.get().is_none() && call.request().id() == id);
    let is_awaited = call.as_ref().is_some_and(|call| call.state.lock().holds > 0);
    match call {
        Some(call) if is_awaited => call.hand_stray(response.clone()),
        Some(call) => session.end_call(&call),
        None => {}
    }
    !carries_sampling(response)
}

/// Relays a stream that belongs to no request that Sluice knows of.
pub(super) async fn relay_unclaimed(session: &Arc<Session>, mut events: Events, out: &Outbox) {
    while let Some(item) = events.next().await {
        let event = match item {
            Ok(event) => match event.frame.as_ref().filter(|frame| frame.is_response()) {
                Some(response) if late_response(session, response) => Some(event),
                Some(response) => {
                    let fault = Fault::Unsupported("asked for a completion after its call had ended".into());
                    let Rejection { code, message, .. } = Rejection::of(&session.route.name, &fault);
                    Some(build::error(response.raw_id(), code, &message).into())
                }
                None => sift(session, event, Via { call: None, out: Some(out), replays: true }).await,
            },
            Err(Fault::Unreadable(cause, remains)) => {
                unreadable(session, &cause, remains).await;
                None
            }
            Err(_) => return,
        };
        if let Some(event) = event {
            out.send(Output::Event(event)).await;
        }
    }
}

fn dropped(session: &Session, fault: &Fault) -> Option<Event> {
    tracing::warn!(server = %session.route.name, "the server {fault}, which was dropped");
    None
}
