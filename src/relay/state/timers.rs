//! What the passing of time does: keep-alives, and the expiry of what the agent has left behind.

use std::time::Duration;

use tokio::time::Instant;

use super::action::{Action, Stream};
use super::ending::Close;
use super::ids::{CallId, SessionId};
use super::records::{self, Scope};
use super::tables::{Front, State};
use crate::mcp::{Method, build, json};

/// Well within the time after which clients and load balancers drop a quiet stream.
pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(30);
/// Past this part of `limits.sessions`, idle ones give up their connection, which is most of their memory.
const CROWDED_DIVISOR: usize = 16;

impl State {
    /// Call it about once a second. One timer then serves everything, and a relayed call needs none of its own.
    pub(crate) fn tick(&mut self, now: Instant) {
        self.form_counts.expire(now);
        self.replace_outdated_shared_session();
        let is_crowded =
            !self.is_child() && self.sessions.len() > self.limits.sessions as usize / CROWDED_DIVISOR;
        for id in self.sessions.keys().copied().collect::<Vec<_>>() {
            self.tick_session(id, now, is_crowded);
        }
    }

    fn replace_outdated_shared_session(&mut self) {
        let is_idle = |id| self.calls_of(id).all(|(_, call)| call.method == Method::Listen);
        if self.is_shared_session_outdated && self.shared_session.is_none_or(is_idle) {
            self.is_shared_session_outdated = false;
            if let Some(id) = self.shared_session {
                self.end_session(id, Close::OwnSide);
            }
        }
    }

    fn tick_session(&mut self, id: SessionId, now: Instant, is_crowded: bool) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        if std::mem::take(&mut session.is_active) {
            (session.last_active, session.is_pinged) = (now, false);
        } else if is_crowded && session.calls.is_empty() && session.streams == 0 {
            self.actions.push_back(Action::PauseListener(id));
        }
        let keeps_alive = now - session.kept_alive >= KEEP_ALIVE;
        if keeps_alive {
            session.kept_alive = now;
            self.actions.extend((session.streams > 0).then_some(Action::KeepAlive(Stream::Get(id))));
        }
        for call in session.calls.clone() {
            self.count_silence(call);
            self.tick_call(call, now, keeps_alive);
        }
        self.expire_tasks(id, now);
        self.expire_session(id, now);
    }

    fn tick_call(&mut self, id: CallId, now: Instant, keeps_alive: bool) {
        let (is_waiting, is_child) = (self.is_waiting(id), self.is_child());
        let Some(call) = self.calls.get_mut(&id) else { return };
        if call.expires.is_some_and(|expires| expires <= now) {
            return self.end_call(id);
        }
        if let Some(session) = self.sessions.get_mut(&call.session).filter(|_| call.has_stream()) {
            for task in &call.followed_tasks {
                session
                    .tasks
                    .get_mut(task)
                    .into_iter()
                    .for_each(|task| task.expires = now + self.limits.idle.0);
            }
        }
        let stream = Stream::Call(id);
        if is_waiting && call.is_due_progress(now) {
            self.actions.push_back(Action::KeepAlive(stream));
            self.actions.extend(call.next_progress().map(|progress| Action::Send(stream, progress)));
        } else if keeps_alive && is_child && call.takes_messages() && call.method != Method::Discover {
            // A remote server sends its own.
            self.actions.push_back(Action::KeepAlive(stream));
        }
    }

    /// Whether a sampling request that may be this call's, or that of the task it waits for, is in the gate.
    fn is_waiting(&self, id: CallId) -> bool {
        let task_result = self.calls.get(&id).filter(|call| call.method == Method::TaskResult);
        let id = task_result
            .and_then(|call| self.find_task(call.session, &call.subject))
            .map_or(id, |task| task.call);
        let Some(call) = self.calls.get(&id).filter(|call| call.is_running) else { return false };
        let pool = self.sessions.get(&call.session).and_then(|session| session.pool.as_ref());
        !call.samplings.is_empty()
            || (call.method.is_call() && pool.unwrap_or(&self.server_pool).has_waiting_since(id))
    }

    fn expire_tasks(&mut self, session: SessionId, now: Instant) {
        let tasks = self.sessions.get(&session).into_iter().flat_map(|session| &session.tasks);
        let expired: Vec<_> =
            tasks.filter(|(_, task)| task.expires <= now).map(|(id, _)| id.clone()).collect();
        expired.iter().for_each(|id| self.forget_task(session, id));
    }

    /// An open stream proves nothing, since the agent may have vanished without closing it. So a quiet agent
    /// is pinged, and its response counts as a sign of life.
    fn expire_session(&mut self, id: SessionId, now: Instant) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        if session.is_useless() {
            return self.end_session(id, Close::OwnSide);
        }
        let (idle, quiet) = (self.limits.idle.0, now - session.last_active);
        if session.scope == Scope::Shared || self.front == Front::Stdio || quiet < idle {
            return;
        }
        if std::mem::replace(&mut session.is_pinged, true) {
            if quiet < idle + idle.min(PING_TIMEOUT) {
                return;
            }
        } else if let Some(stream) = self.any_stream(id) {
            let ping = build::request(&json::quote(&records::new_key()), Method::Ping, "{}");
            return self.actions.push_back(Action::Send(stream, ping));
        }
        tracing::info!(server = %self.server.name, "ended a session whose agent has gone quiet (limits.idle)");
        self.end_session(id, Close::BothSides);
    }
}
