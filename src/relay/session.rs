//! A legacy agent's session with a server, or the one that all requests without a session share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::Front;
use super::call::{Arrival, Call};
use super::calls::Calls;
use super::legacy::Served;
use super::listener::Listener;
use super::output::{Outbox, Output, Rejection};
use super::pool::Pool;
use super::questions::Questions;
use super::route::Route;
use crate::mcp::capabilities::Abilities;
use crate::mcp::headers::{self, SESSION, VERSION};
use crate::mcp::{Era, Method};
use crate::transport::{Event, Upstream};

/// Well within the time after which clients and load balancers drop a quiet stream.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const PING_GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Own,
    /// Several clients may use it at once, so an id does not tell whose request it is.
    Shared,
}

pub(super) struct Session {
    pub(super) route: Arc<Route>,
    upstream: Arc<dyn Upstream>,
    pub(super) scope: Scope,
    pub(super) id: OnceLock<HeaderValue>,
    pub(super) calls: Mutex<Calls>,
    pub(super) listener: Listener,
    pub(super) questions: Questions,
    pub(super) served: Served,
    pub(super) abilities: Mutex<Abilities>,
    /// Whether the server has given a result to a modern request.
    pub(super) speaks_modern: AtomicBool,
    pub(super) ended: CancellationToken,
    /// The headers of the latest request that the server accepted.
    accepted: Mutex<Option<HeaderMap>>,
    heard_from_agent: AtomicBool,
    clock: Mutex<Clock>,
    place: Mutex<Option<OwnedSemaphorePermit>>,
}

struct Clock {
    heard: Instant,
    kept_alive: Instant,
    pinged: bool,
}

/// Keeps a request open while the agent has a stream for it.
pub(super) struct Hold {
    pub(super) session: Arc<Session>,
    pub(super) call: Arc<Call>,
}

impl Session {
    pub(super) fn new(
        route: Arc<Route>,
        upstream: Arc<dyn Upstream>,
        pool: Arc<Mutex<Pool>>,
        scope: Scope,
        place: Option<OwnedSemaphorePermit>,
    ) -> Arc<Self> {
        let now = Instant::now();
        let session = Arc::new(Self {
            route,
            upstream,
            scope,
            id: OnceLock::new(),
            calls: Mutex::new(Calls::new(pool)),
            listener: Listener::default(),
            questions: Questions::default(),
            served: Served::default(),
            abilities: Mutex::default(),
            speaks_modern: AtomicBool::new(false),
            ended: CancellationToken::new(),
            accepted: Mutex::default(),
            heard_from_agent: AtomicBool::new(false),
            clock: Mutex::new(Clock { heard: now, kept_alive: now, pinged: false }),
            place: Mutex::new(place),
        });
        if session.route.is_hosted() {
            session.start_listening();
        }
        session
    }

    pub(super) fn open(self: &Arc<Self>, arrival: Arrival, out: &Outbox) -> Result<Hold, Rejection> {
        let place = self.route.place_for_call()?;
        let forms_used = self.route.parked.forms_used(&arrival.request);
        let call = self.calls.lock().add(|number| Call::new(number, arrival), place, forms_used);
        Ok(self.hold(call, out))
    }

    pub(super) fn hold(self: &Arc<Self>, call: Arc<Call>, out: &Outbox) -> Hold {
        let mut state = call.state.lock();
        (state.out, state.expires) = (Some(out.clone()), None);
        state.holds += 1;
        drop(state);
        Hold { session: self.clone(), call }
    }

    pub(super) fn upstream(&self) -> Arc<dyn Upstream> {
        self.route.remote().unwrap_or_else(|| self.upstream.clone())
    }

    pub(super) fn end_call(&self, call: &Call) {
        self.calls.lock().end(call, &self.route.server().rules);
    }

    /// Notes any message from the agent.
    pub(super) fn hear(&self) {
        self.heard_from_agent.store(true, Ordering::Relaxed);
    }

    /// Notes the status with which the server met a request with these headers.
    pub(super) fn observe(&self, status: StatusCode, sent: &HeaderMap) {
        let mut accepted = self.accepted.lock();
        let is_same =
            |known: &HeaderMap| [VERSION, AUTHORIZATION].iter().all(|name| sent.get(name) == known.get(name));
        if self.scope == Scope::Own && status.is_success() && !accepted.as_ref().is_some_and(is_same) {
            *accepted = Some(headers::lasting(sent));
        }
    }

    pub(super) fn has_accepted(&self, sent: &HeaderMap) -> bool {
        self.accepted.lock().as_ref().is_some_and(|known| known.get(AUTHORIZATION) == sent.get(AUTHORIZATION))
    }

    /// For a request that Sluice makes itself. An open request has the freshest token.
    pub(super) fn headers(&self, on_behalf_of: Option<&Arc<Call>>) -> HeaderMap {
        let call = on_behalf_of.cloned().or_else(|| self.calls.lock().iter().next_back().cloned());
        let of_call = call.map(|call| headers::lasting(&call.headers()));
        let mut headers = of_call.or_else(|| self.accepted.lock().clone()).unwrap_or_default();
        if let Some(id) = self.id.get() {
            headers.insert(SESSION, id.clone());
        }
        headers
    }

    pub(super) fn is_busy(&self) -> bool {
        self.calls.lock().iter().any(|call| call.method != Method::Listen && call.state.lock().out.is_some())
    }

    /// Ends its calls, its streams and its child.
    pub(super) fn end(self: &Arc<Self>) {
        if self.ended.is_cancelled() {
            return;
        }
        self.ended.cancel();
        self.route.forget(self);
        self.place.lock().take();
        let open: Vec<_> = self.calls.lock().iter().cloned().collect();
        open.iter().for_each(|call| self.end_call(call));
        if self.route.is_hosted() {
            self.close_upstream();
        }
    }

    pub(super) fn end_on_both_sides(self: &Arc<Self>) {
        if !self.route.is_hosted() && self.id.get().is_some() {
            self.close_upstream();
        }
        self.end();
    }

    fn close_upstream(&self) {
        let (upstream, headers) = (self.upstream(), self.headers(None));
        self.route
            .tasks
            .spawn(timeout(Duration::from_secs(2), async move { drop(upstream.close(&headers).await) }));
    }

    pub(super) fn sweep(self: &Arc<Self>, now: Instant, is_crowded: bool) {
        let mut clock = self.clock.lock();
        if self.heard_from_agent.swap(false, Ordering::Relaxed) {
            (clock.heard, clock.pinged) = (now, false);
        } else if is_crowded && self.calls.lock().iter().next().is_none() {
            self.listener.pause();
        }
        let keep_alive = now - clock.kept_alive >= KEEP_ALIVE;
        if keep_alive {
            clock.kept_alive = now;
            self.listener.keep_alive();
        }
        self.sweep_calls(now, keep_alive);

        // An open stream proves nothing, since the agent may have vanished without closing it.
        let (idle, quiet) = (self.route.limits.idle.0, now - clock.heard);
        if self.scope == Scope::Shared || self.route.front == Front::Stdio || quiet < idle {
            return;
        }
        let may_answer = if std::mem::replace(&mut clock.pinged, true) {
            quiet < idle + idle.min(PING_GRACE)
        } else {
            self.ping_agent()
        };
        if !may_answer {
            tracing::info!(server = %self.route.name, "ended a session whose agent has gone quiet (limits.idle)");
            self.end_on_both_sides();
        }
    }

    fn sweep_calls(&self, now: Instant, keep_alive: bool) {
        let mut calls = self.calls.lock();
        let mut expired = Vec::new();
        for call in calls.iter() {
            let task = if call.method == Method::TaskResult { calls.task(&call.subject) } else { None };
            if call.state.lock().expires.is_some_and(|expires| expires <= now) {
                expired.push(call.clone());
            } else if calls.pool.lock().is_waiting(task.as_ref().unwrap_or(call)) {
                call.nudge(now);
            } else if keep_alive && self.route.is_hosted() && call.method != Method::Discover {
                call.outbox().map(|out| out.try_send(Output::Event(Event::keep_alive())));
            }
        }
        expired.iter().for_each(|call| calls.end(call, &self.route.server().rules));
    }
}

impl Hold {
    /// The response is on its way. A call that became a task stays open.
    pub(super) fn finish(self) {
        if self.call.task.get().is_none() {
            self.session.end_call(&self.call);
        }
    }
}

/// Leaving a stream cancels a modern request. A legacy one goes on, and the agent may come back to it.
impl Drop for Hold {
    fn drop(&mut self) {
        let (Self { session, call }, route) = (&*self, &self.session.route);
        let mut state = call.state.lock();
        state.holds -= 1;
        if state.holds > 0 {
            return;
        }
        state.out = None;
        if call.task.get().is_some() {
            state.expires = Some(Instant::now() + route.limits.idle.0);
        } else if call.era == Era::Legacy && session.id.get().is_some() && !call.ended.is_cancelled() {
            state.expires = Some(Instant::now() + route.server().rules.timeout);
        } else {
            drop(state);
            session.end_call(call);
            // A stateless server gave no id, or the handshake never finished.
            if session.scope == Scope::Own && session.id.get().is_none() {
                session.end();
            }
        }
    }
}
