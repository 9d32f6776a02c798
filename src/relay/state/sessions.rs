//! A session's beginning, and what is learned about it afterwards.

use std::sync::Arc;

use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tokio::time::Instant;

use super::ending::Close;
use super::ids::{CallId, SessionId};
use super::records::{Pool, Scope, Session};
use super::tables::{LimitReached, State};
use crate::config::Server;
use crate::mcp::capabilities::AgentCapabilities;
use crate::mcp::headers::{self, VERSION};
use crate::mcp::{Era, Frame, Kind, Method, code};

impl State {
    /// Open sessions and calls follow new settings at once. A child keeps its command until its session ends.
    pub(crate) fn set_server(&mut self, server: Arc<Server>) {
        let old = std::mem::replace(&mut self.server, server);
        let has_door = self.server.direct.is_some();
        self.is_shared_session_outdated |=
            (self.is_child() && old.endpoint != self.server.endpoint) || old.direct.is_some() != has_door;
        if has_door {
            for pool in self.sessions.values_mut().filter_map(|session| session.pool.take()) {
                self.server_pool.merge(pool);
            }
        }
    }

    /// The session with this `Mcp-Session-Id`, or the shared one if there is no id.
    pub(crate) fn find_session(&self, name: Option<&HeaderValue>) -> Option<SessionId> {
        name.map_or(self.shared_session, |name| self.session_names.get(name).copied())
    }

    pub(crate) fn open_session(&mut self, scope: Scope, now: Instant) -> Result<SessionId, LimitReached> {
        let (what, key, limit) = match self.is_child() {
            true => ("sessions, each a process,", "processes", self.limits.processes),
            false => ("sessions", "sessions", self.limits.sessions),
        };
        let own_sessions = self.sessions.len() - usize::from(self.shared_session.is_some());
        if scope == Scope::Own && own_sessions >= limit as usize {
            return Err(LimitReached::Count { what, key, limit });
        }
        let pool = self.server.direct.is_none().then(Pool::default);
        let session = Session::new(scope, pool, now, &self.memory)?;
        let id = SessionId(self.next_id());
        self.sessions.insert(id, session.into());
        if scope == Scope::Shared {
            self.shared_session = Some(id);
        }
        Ok(id)
    }

    /// An earlier session with the same `Mcp-Session-Id` ends.
    pub(crate) fn name_session(&mut self, id: SessionId, name: &HeaderValue) {
        if self.sessions.get(&id).is_none_or(|session| session.name.is_some()) {
            return;
        }
        if let Some(earlier) = self.find_session(Some(name)) {
            self.end_session(earlier, Close::OwnSide);
        }
        let name = headers::detached(name);
        self.session_names.insert(name.clone(), id);
        self.sessions.entry(id).and_modify(|session| {
            session.memory.grow(name.len());
            session.name = Some(name);
        });
    }

    /// A message of the agent's has arrived. `leave_session` must follow when it has been handled.
    pub(crate) fn enter_session(&mut self, id: SessionId) {
        self.sessions
            .entry(id)
            .and_modify(|session| (session.users, session.is_active) = (session.users + 1, true));
    }

    pub(crate) fn leave_session(&mut self, id: SessionId) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.users -= 1;
        if session.is_useless() {
            self.end_session(id, Close::OwnSide);
        }
    }

    /// The agent has opened its GET stream. `close_get_stream` must follow.
    pub(crate) fn open_get_stream(&mut self, id: SessionId) {
        self.sessions.entry(id).and_modify(|session| session.streams += 1);
    }

    pub(crate) fn close_get_stream(&mut self, id: SessionId) {
        self.sessions.entry(id).and_modify(|session| session.streams -= 1);
    }

    /// The server has met a message of the agent's, with these headers, with this status.
    pub(crate) fn note_status(&mut self, id: SessionId, status: StatusCode, sent: &HeaderMap) {
        let Some(session) = self.sessions.get_mut(&id).filter(|session| session.scope == Scope::Own) else {
            return;
        };
        // Among so few headers, looking at each is quicker than hashing a name.
        fn value_in<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a HeaderValue> {
            headers.iter().find_map(|(other, value)| (other == name).then_some(value))
        }
        let is_same = |known: &HeaderMap| {
            [VERSION, COOKIE].iter().all(|name| value_in(sent, name) == value_in(known, name))
                && sent.get(AUTHORIZATION) == known.get(AUTHORIZATION)
        };
        if status == StatusCode::NOT_FOUND {
            self.end_session(id, Close::OwnSide);
        } else if status.is_success() && !session.accepted.as_ref().is_some_and(is_same) {
            session.accepted = Some(headers::of_sender(sent));
        }
    }

    /// Those of the latest message that the server has accepted in the session.
    pub(crate) fn accepted_headers(&self, id: SessionId) -> Option<HeaderMap> {
        Some(self.in_session(id, self.sessions.get(&id)?.accepted.clone()?))
    }

    /// Whether the server has lately accepted these credentials in this session.
    pub(crate) fn has_accepted(&self, id: SessionId, sent: &HeaderMap) -> bool {
        let accepted = self.sessions.get(&id).and_then(|session| session.accepted.as_ref());
        accepted.is_some_and(|known| known.get(AUTHORIZATION) == sent.get(AUTHORIZATION))
    }

    /// Learns from a call's first response. Says whether it shows that a child knows only the legacy era.
    pub(crate) fn note_response(&mut self, call: CallId, response: &Frame) -> bool {
        self.note_sign_of_life(call, response);
        let is_child = self.is_child();
        let Some(call) = self.calls.get(&call) else { return false };
        let (id, has_failed) = (call.session, response.kind() == Kind::Error);
        let Some(session) = self.sessions.get_mut(&id) else { return false };
        session.speaks_modern |= call.request.era == Era::Modern && !has_failed;
        match (call.method, has_failed) {
            (Method::Initialize, false) => {
                let holder = if session.name.is_some() {
                    &mut session.capabilities
                } else {
                    &mut self.shared_capabilities
                };
                *holder = AgentCapabilities::of(&call.request.as_sent);
            }
            (Method::Initialize, true) => self.end_session(id, Close::OwnSide),
            (Method::Discover, true)
                if is_child && !session.speaks_modern && !code::is_modern(response.error_code()) =>
            {
                // The agent will begin a session of its own, so this process is of no use.
                if session.scope == Scope::Shared && session.calls.len() == 1 {
                    self.end_session(id, Close::OwnSide);
                }
                return true;
            }
            _ => {}
        }
        false
    }
}
