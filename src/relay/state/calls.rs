//! A call's beginning, the agent's streams for it, and its response.

use http::HeaderValue;
use tokio::time::Instant;

use super::action::Action;
use super::ids::{CallId, SessionId};
use super::records::{AgentRequest, Call};
use super::tables::{LimitReached, State};
use crate::mcp::{Era, Frame, Id, Member, Method};
use crate::transport::Event;

impl State {
    /// The agent has a stream for it, so `detach` must follow. In a session that has ended, it ends at once.
    pub(crate) fn open_call(
        &mut self,
        session: SessionId,
        request: AgentRequest,
    ) -> Result<CallId, LimitReached> {
        let limit = self.limits.open_calls;
        if self.calls.len() >= limit as usize {
            return Err(LimitReached::Count { what: "open requests", key: "openCalls", limit });
        }
        let call = Box::new(Call::new(session, request, self.server.user.as_ref(), &self.memory)?);
        let id = CallId(self.next_id());
        let Some(session) = self.sessions.get_mut(&session) else {
            self.actions.push_back(Action::CallEnded(id));
            return Ok(id);
        };
        session.calls.insert(id);
        if call.method.is_call() {
            session.pool.as_mut().unwrap_or(&mut self.server_pool).join(id, call.origins());
            session.forms.open(id.0, self.form_counts.take(&call.request.frame));
        }
        self.calls.insert(id, call);
        Ok(id)
    }

    pub(crate) fn session_of(&self, id: CallId) -> Option<SessionId> {
        self.calls.get(&id).map(|call| call.session)
    }

    pub(crate) fn call_request(&self, id: CallId) -> Option<&AgentRequest> {
        self.calls.get(&id).map(|call| &call.request)
    }

    /// A legacy agent has opened a call's stream again, from an event that it carried. `detach` must follow.
    pub(crate) fn resume_stream(&mut self, session: SessionId, after: &HeaderValue) -> Option<CallId> {
        let (id, _) =
            self.calls_of(session).find(|(_, call)| call.task.is_none() && call.event_ids.contains(after))?;
        self.calls.entry(id).and_modify(|call| (call.streams, call.expires) = (call.streams + 1, None));
        Some(id)
    }

    /// A stream of the agent's has ended. That cancels a modern request. A legacy one goes on, and the agent
    /// may come back to it.
    pub(crate) fn detach(&mut self, id: CallId, now: Instant) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        call.streams -= 1;
        if call.has_reader() || call.task.is_some() {
            return;
        }
        let has_name = self.sessions.get(&call.session).is_some_and(|session| session.name.is_some());
        if call.request.era == Era::Modern || !has_name || !call.is_running {
            return self.end_call(id);
        }
        (call.expires, call.can_park) = (Some(now + self.server.rules.timeout), false);
        self.reassign_queued(id);
    }

    /// The response is on its way to the agent. A call that has become a task stays open.
    pub(crate) fn finish_call(&mut self, id: CallId) {
        if self.calls.get(&id).is_some_and(|call| call.task.is_none()) {
            self.end_call(id);
        }
    }

    /// The call that the agent knows by this id, and its request as the server knows it.
    pub(crate) fn find_awaited(&self, session: SessionId, id: &Id) -> Option<(CallId, AgentRequest)> {
        let (id, call) = self.calls_of(session).find(|(_, call)| call.awaits_response(id))?;
        Some((id, call.request.clone()))
    }

    /// An event goes to the agent on the call's stream.
    pub(crate) fn note_event(&mut self, id: CallId, event: &Event) {
        event.frame.iter().for_each(|message| self.note_sign_of_life(id, message));
        let Some(call) = self.calls.get_mut(&id) else { return };
        let progress = event.frame.as_ref().filter(|frame| frame.method() == Method::Progress);
        if let Some(progress) = progress.and_then(|frame| frame.member(Member::Progress)?.parse().ok()) {
            call.progress = progress;
        }
        call.event_ids.note(event);
    }

    pub(crate) fn agent_can_resume(&self, id: CallId) -> bool {
        self.calls.get(&id).is_some_and(|call| !call.event_ids.is_empty())
    }

    /// A legacy server's response has come on some other stream than its request's.
    pub(crate) fn stray_response(&mut self, session: SessionId, response: &Frame) {
        let is_answered = |call: &Call| {
            call.request.era == Era::Legacy && call.task.is_none() && call.request.frame.id() == response.id()
        };
        let Some((id, call)) = self.calls_of(session).find(|(_, call)| is_answered(call)) else { return };
        if call.has_reader() {
            self.actions.push_back(Action::StrayResponse(id, response.clone()));
        } else {
            self.end_call(id);
        }
    }

    /// A round goes to the agent untouched, so the call's next round will come as a new call.
    pub(crate) fn remember_forms(&mut self, id: CallId, result: &Frame, now: Instant) {
        let Some(call) = self.calls.get(&id) else { return };
        let used = self.sessions.get(&call.session).map_or(0, |session| session.forms.used(id.0));
        if used > 0 && self.form_counts.len() < self.limits.open_calls as usize {
            self.form_counts.insert(&call.request.frame, result, used, now + self.limits.idle.0);
        }
    }

    /// Whether a tool, prompt or resource is being served in the session with this `Mcp-Session-Id`.
    pub(crate) fn has_calls(&self, name: &HeaderValue) -> bool {
        self.find_session(Some(name))
            .is_some_and(|id| self.calls_of(id).any(|(_, call)| call.method.is_call()))
    }

    /// Whether the agent is waiting for any response. A subscription never ends by itself, so it does not count.
    pub(crate) fn is_busy(&self) -> bool {
        self.calls.values().any(|call| call.method != Method::Listen && call.has_stream())
    }
}
