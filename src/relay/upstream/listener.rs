//! The stream of messages that answer no request.
//!
//! Most legacy SDKs send sampling requests there, lose them if it is not open, and allow only one.
//! So Sluice holds that stream itself, and the agent's own GET is fed from it.

use std::pin::pin;
use std::time::Duration;

use http::{HeaderValue, StatusCode};
use tokio::time::{Instant, sleep, timeout_at};

use super::events::{EventReader, Interceptor, Item, Source};
use crate::mcp::{Kind, Method};
use crate::relay::driver::{ListenerStatus, Session};
use crate::relay::output::Output;
use crate::relay::state::Scope;
use crate::transport::{Body, Event, Events, Reply};

const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// Calls wait for so many more tries of a GET that failed.
const AWAITED_RETRIES: u32 = 2;

/// Does nothing if it has been started already, or the session can have no such stream.
pub(crate) fn start(session: &Session, interceptor: &'static dyn Interceptor) {
    let (listener, has_stream) = (session.listener(), session.scope == Scope::Own || session.route.is_child);
    if has_stream && matches!(listener.status(), ListenerStatus::Unopened | ListenerStatus::Paused) {
        let (owned, stop) = (session.clone(), session.ended().child_token());
        listener.set_reader(stop.clone());
        listener.set_opening(Duration::ZERO);
        session
            .route
            .tasks
            .spawn(async move { stop.run_until_cancelled(pin!(run(&owned, interceptor))).await });
    }
}

/// Starts it, and waits for as long as it is worth waiting for.
pub(crate) async fn ready(session: &Session, interceptor: &'static dyn Interceptor) {
    start(session, interceptor);
    let listener = session.listener();
    for _ in 0..=AWAITED_RETRIES {
        let ListenerStatus::Opening(deadline) = listener.status() else { return };
        if Box::pin(timeout_at(deadline, listener.status.subscribe().changed())).await.is_err() {
            listener.status.send_replace(ListenerStatus::Settled);
        }
    }
}

async fn run(session: &Session, interceptor: &'static dyn Interceptor) {
    let (listener, mut failures, mut has_opened) = (session.listener(), 0, false);
    loop {
        let (began, after) = (Instant::now(), listener.cursor.lock().after.clone());
        let connection = async {
            // Boxed, as all is that an idle session does not need, since there may be thousands.
            let events = Box::pin(connect(session, after.as_ref())).await?;
            has_opened = true;
            listener.status.send_replace(ListenerStatus::Settled);
            read(session, events, after.is_some(), interceptor).await;
            Ok(())
        };
        let ended: Result<(), Option<StatusCode>> = tokio::select! {
            ended = connection => ended,
            () = listener.reopen.notified() => {
                listener.set_opening(Duration::ZERO);
                continue;
            }
        };
        if session.route.is_child {
            return session.end();
        }
        // A conflict only means that the server has not yet noticed the end of the last stream.
        let refusal = ended.err().flatten().filter(|status| *status != StatusCode::CONFLICT);
        // Some frameworks answer 404 to a method that they do not serve. If the session is really gone, the
        // agent's next request will find that out.
        if !has_opened && matches!(refusal, Some(StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_FOUND)) {
            listener.status.send_replace(ListenerStatus::NotOffered);
            return;
        }
        // The server may no longer have that event.
        if refusal.is_some_and(|status| status != StatusCode::OK) {
            listener.cursor.lock().after = None;
        }
        failures = if ended.is_ok() && began.elapsed() > Duration::from_secs(1) { 0 } else { failures + 1 };
        let delay = (listener.cursor.lock().retry_delay() * (1 << failures.min(8)) / 2).min(LONGEST_DELAY);
        let is_refused = after.is_none() && refusal.is_some_and(|status| status.is_client_error());
        if failures <= AWAITED_RETRIES && !is_refused && delay <= Duration::from_secs(1) {
            listener.set_opening(delay);
        } else {
            listener.status.send_replace(ListenerStatus::Settled);
        }
        sleep(delay).await;
    }
}

/// The error is the server's status, if it gave one.
async fn connect(session: &Session, after: Option<&HeaderValue>) -> Result<Events, Option<StatusCode>> {
    match session.upstream().listen(&session.headers(), after).await {
        Ok(Reply { body: Body::Events(events), .. }) => Ok(events),
        other => Err(other.ok().map(|reply| reply.head.status)),
    }
}

async fn read(session: &Session, events: Events, is_resumed: bool, interceptor: &'static dyn Interceptor) {
    let source = Source { session, call: None, headers: None, is_resumed };
    let mut reader = EventReader { events, source, cursor: &session.listener().cursor, interceptor };
    while let Ok(Some(item)) = reader.next().await {
        match item {
            Item::Response(_, response) => session.state().stray_response(session.id, &response),
            Item::Event(event) => Box::pin(deliver(session, event)).await,
        }
    }
}

async fn deliver(session: &Session, event: Event) {
    let listener = session.listener();
    if let Some(out) = listener.outbox() {
        listener.note_sent(&event);
        if out.send(Output::Event(event.clone())).await {
            return;
        }
    }
    let Some(frame) = &event.frame else { return };
    // A call is waiting for the agent's reply, so this cannot wait for a GET that may never come.
    let is_urgent = frame.kind() == Kind::Request || frame.method() == Method::Cancelled;
    let state = session.state();
    let other_stream = is_urgent.then(|| state.outbox(state.any_stream(session.id)?)).flatten();
    if !other_stream.is_some_and(|out| out.try_send(Output::Event(event.clone().without_id()))) {
        listener.keep_for_agent(event, &session.route.accounts.memory);
    }
}
