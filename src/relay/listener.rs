//! The stream of messages that answer no request.
//!
//! Most legacy SDKs send sampling requests there, lose them if it is not open, and allow only one.
//! So Sluice holds that stream itself, and the agent's own GET is fed from it.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::call::remember;
use super::from_server::{self, Via};
use super::output::{Outbox, Output, Rejection};
use super::round_trip::retry_pause;
use super::session::{Scope, Session};
use crate::limits::queue::MemorySize;
use crate::mcp::{Kind, Method};
use crate::transport::{Body, Event, Events, Fault, Head, Reply};

/// What is kept for an agent that has no stream open. Past it, the oldest goes.
const BACKLOG_BYTES: usize = 256 << 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Calls wait for so many more tries of a GET that failed.
const AWAITED_RETRIES: u32 = 2;

#[derive(Default)]
pub(super) struct Listener {
    state: watch::Sender<State>,
    reopen: Notify,
    shared: Mutex<Shared>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Unopened,
    /// Calls wait for it, but only until then: some servers send no head before their first event.
    Opening(Instant),
    /// Open, or failing in a way that calls should not wait for.
    Settled,
    /// Closed while nobody has a use for it.
    Paused,
    NotOffered,
}

#[derive(Default)]
struct Shared {
    /// Dropping it ends the task that holds the server's stream.
    reading: Option<DropGuard>,
    /// The agent's stream, which ends when another replaces it.
    agent: Option<(Outbox, DropGuard)>,
    backlog: VecDeque<Event>,
    backlog_bytes: usize,
    sent_ids: VecDeque<HeaderValue>,
    after: Option<HeaderValue>,
    retry: Option<Duration>,
    patience: Option<Duration>,
}

impl Listener {
    /// A GET should not take much longer to arrive than the handshake took.
    pub(super) fn expect_latency(&self, handshake: Duration) {
        self.shared.lock().patience =
            Some((handshake * 3).clamp(Duration::from_millis(200), Duration::from_secs(2)));
    }

    pub(super) fn is_offered(&self) -> bool {
        matches!(*self.state.borrow(), State::Opening(_) | State::Settled)
    }

    pub(super) fn is_paused(&self) -> bool {
        *self.state.borrow() == State::Paused
    }

    /// Closes the server's stream, unless the agent is reading it. The agent's next message opens it again.
    pub(super) fn pause(&self) {
        if *self.state.borrow() == State::Settled && self.outbox().is_none() {
            self.shared.lock().reading = None;
            self.state.send_replace(State::Paused);
        }
    }

    pub(super) fn sent_event(&self, id: &HeaderValue) -> bool {
        self.shared.lock().sent_ids.contains(id)
    }

    pub(super) fn outbox(&self) -> Option<Outbox> {
        self.shared.lock().agent.as_ref().map(|(out, _)| out.clone()).filter(|out| !out.is_closed())
    }

    pub(super) fn keep_alive(&self) {
        self.outbox().map(|out| out.try_send(Output::Event(Event::keep_alive())));
    }

    fn opening(&self, after: Duration) {
        let patience = self.shared.lock().patience.unwrap_or(Duration::from_secs(1));
        self.state.send_replace(State::Opening(Instant::now() + after + patience));
    }

    fn keep(&self, event: Event) {
        let shared = &mut *self.shared.lock();
        shared.backlog_bytes += event.memory_size();
        shared.backlog.push_back(event);
        while shared.backlog_bytes > BACKLOG_BYTES && shared.backlog.len() > 1 {
            shared.backlog_bytes -= shared.backlog.pop_front().map_or(0, |oldest| oldest.memory_size());
        }
    }
}

impl Session {
    pub(super) fn start_listening(self: &Arc<Self>) {
        let has_stream = self.scope == Scope::Own || self.route.is_hosted();
        if has_stream && matches!(*self.listener.state.borrow(), State::Unopened | State::Paused) {
            let (session, stop) = (self.clone(), self.ended.child_token());
            self.listener.shared.lock().reading = Some(stop.clone().drop_guard());
            self.listener.opening(Duration::ZERO);
            self.route.tasks.spawn(async move { stop.run_until_cancelled(pin!(session.listen())).await });
        }
    }

    pub(super) async fn until_listening(self: &Arc<Self>) {
        self.start_listening();
        for _ in 0..=AWAITED_RETRIES {
            let State::Opening(deadline) = *self.listener.state.borrow() else { return };
            let mut state = self.listener.state.subscribe();
            if Box::pin(timeout_at(deadline, state.changed())).await.is_err() {
                self.listener.state.send_replace(State::Settled);
            }
        }
    }

    /// Feeds the agent's GET. With `after`, the server is asked for what followed that event.
    pub(super) async fn attach(
        self: &Arc<Self>,
        after: Option<HeaderValue>,
        out: &Outbox,
    ) -> Result<(), Rejection> {
        self.until_listening().await;
        if self.ended.is_cancelled() {
            return Err(Rejection::invalid(
                StatusCode::NOT_FOUND,
                "Sluice: this session has ended. Initialize again.",
            ));
        }
        if *self.listener.state.borrow() == State::NotOffered {
            return Err(Rejection::invalid(
                StatusCode::METHOD_NOT_ALLOWED,
                "Sluice: this server offers no GET stream.",
            ));
        }
        let replaced = CancellationToken::new();
        out.try_send(Output::Head(Head::default()));
        {
            let mut shared = self.listener.shared.lock();
            shared.agent = Some((out.clone(), replaced.clone().drop_guard()));
            shared.backlog_bytes = 0;
            let backlog = std::mem::take(&mut shared.backlog);
            if after.is_some() {
                shared.after = after;
                self.listener.reopen.notify_one();
            } else {
                for event in backlog {
                    out.try_send(Output::Event(event.without_id()));
                }
            }
        }
        // It may have been paused while this waited.
        self.start_listening();
        self.ended.run_until_cancelled(replaced.cancelled()).await;
        Ok(())
    }

    /// A stream that reaches the agent now: its GET, or else that of its oldest request.
    pub(super) fn any_outbox(&self) -> Option<Outbox> {
        self.listener.outbox().or_else(|| self.calls.lock().iter().find_map(|call| call.outbox()))
    }

    async fn listen(self: &Arc<Self>) {
        let listener = &self.listener;
        let mut failures = 0;
        loop {
            let (began, after) = (Instant::now(), listener.shared.lock().after.clone());
            let connection = async {
                // Boxed, as all is that an idle session does not need, since there may be thousands.
                match Box::pin(self.connect(after.as_ref())).await {
                    Ok(events) => {
                        listener.state.send_replace(State::Settled);
                        self.read(events, after.is_some()).await;
                        Some(StatusCode::OK)
                    }
                    Err(status) => status,
                }
            };
            let status = tokio::select! {
                status = connection => status,
                () = listener.reopen.notified() => {
                    listener.opening(Duration::ZERO);
                    continue;
                }
            };
            if self.route.is_hosted() {
                return self.end();
            }
            match status {
                // Some frameworks answer 404 to a method that they do not serve. If the session is
                // really gone, the agent's next request will find that out.
                Some(StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_FOUND) => {
                    listener.state.send_replace(State::NotOffered);
                    return;
                }
                // It may no longer have that event.
                Some(status) if status != StatusCode::OK && status != StatusCode::CONFLICT => {
                    listener.shared.lock().after = None
                }
                _ => {}
            }
            failures = if began.elapsed() > Duration::from_secs(1) && status == Some(StatusCode::OK) {
                0
            } else {
                failures + 1
            };
            let pause =
                (retry_pause(listener.shared.lock().retry) * (1 << failures.min(8)) / 2).min(LONGEST_PAUSE);
            let is_refused = after.is_none()
                && status.is_some_and(|status| status.is_client_error() && status != StatusCode::CONFLICT);
            if failures <= AWAITED_RETRIES && !is_refused && pause <= Duration::from_secs(1) {
                listener.opening(pause);
            } else {
                listener.state.send_replace(State::Settled);
            }
            sleep(pause).await;
        }
    }

    /// The error is the server's status, if it gave one.
    async fn connect(&self, after: Option<&HeaderValue>) -> Result<Events, Option<StatusCode>> {
        match self.upstream().listen(&self.headers(None), after).await {
            Ok(Reply { body: Body::Events(events), .. }) => Ok(events),
            other => Err(other.ok().map(|reply| reply.head.status)),
        }
    }

    async fn read(self: &Arc<Self>, mut events: Events, replays: bool) {
        while let Some(item) = events.next().await {
            match item {
                Ok(event) => Box::pin(self.take(event, replays)).await,
                Err(Fault::Unreadable(cause, remains)) => {
                    Box::pin(from_server::unreadable(self, &cause, remains)).await
                }
                Err(_) => return,
            }
        }
    }

    async fn take(self: &Arc<Self>, event: Event, replays: bool) {
        if event.id.is_some() || event.retry.is_some() {
            let shared = &mut *self.listener.shared.lock();
            (shared.after, shared.retry) =
                (event.id.clone().or(shared.after.take()), event.retry.or(shared.retry));
        }
        if let Some(response) = event.frame.as_ref().filter(|frame| frame.is_response()) {
            from_server::late_response(self, response);
        } else if let Some(event) = from_server::sift(self, event, Via { replays, ..Via::default() }).await {
            self.deliver(event).await;
        }
    }

    async fn deliver(&self, event: Event) {
        if let Some(out) = self.listener.outbox() {
            if let Some(id) = &event.id {
                remember(&mut self.listener.shared.lock().sent_ids, id);
            }
            if out.send(Output::Event(event.clone())).await {
                return;
            }
        }
        let Some(frame) = &event.frame else { return };
        // A call is waiting for the agent's reply, so this cannot wait for a GET that may never come.
        let is_urgent = frame.kind() == Kind::Request || frame.method() == Method::Cancelled;
        let urgent_way = is_urgent.then(|| self.any_outbox()).flatten();
        if !urgent_way.is_some_and(|out| out.try_send(Output::Event(event.clone().without_id()))) {
            self.listener.keep(event);
        }
    }
}
