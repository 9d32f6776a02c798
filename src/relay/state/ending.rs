//! The one place where things end. A session owns its calls, a call its task and its sampling requests, and
//! a sampling request its questions, so each end takes with it all that lies below.

use std::collections::btree_map::Entry;

use super::action::Action;
use super::ids::{CallId, SamplingId, SessionId};
use super::tables::State;
use crate::domain::AskError;

/// Whether a remote server's side of a session ends too. A child always does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Close {
    OwnSide,
    BothSides,
}

impl State {
    pub(crate) fn end_all_sessions(&mut self, close: Close) {
        while let Some(&id) = self.sessions.keys().next() {
            self.end_session(id, close);
        }
    }

    pub(crate) fn end_session(&mut self, id: SessionId, close: Close) {
        let Some(session) = self.sessions.get(&id) else { return };
        let closes_upstream = self.is_child() || (close == Close::BothSides && session.name.is_some());
        let headers = closes_upstream.then(|| self.session_headers(id));
        let (samplings, calls) = (session.samplings.clone(), session.calls.clone());
        samplings.into_iter().for_each(|sampling| self.end_sampling(sampling));
        calls.into_iter().for_each(|call| self.end_call(call));
        let Some(session) = self.sessions.remove(&id) else { return };
        for question in session.sent_questions.into_values() {
            self.end_question(question, Err(AskError::Abandoned));
        }
        session.name.map(|name| self.session_names.remove(&name));
        self.shared_session.take_if(|shared| *shared == id);
        self.actions.push_back(Action::SessionEnded(id, headers));
    }

    pub(crate) fn end_call(&mut self, id: CallId) {
        self.stop_running(id);
        let Some(call) = self.calls.remove(&id) else { return };
        for question in call.questions {
            self.end_question(question, Err(AskError::Abandoned));
        }
        call.parking.map(|parking| self.parked.remove(&parking.token));
        if let Some(session) = self.sessions.get_mut(&call.session) {
            session.calls.remove(&id);
            if let Some(Entry::Occupied(mut task)) = call.task.map(|task| session.tasks.entry(task)) {
                task.get_mut().notice = call.refusals.map(|refusals| refusals.notice());
                if task.get().refusal.is_none() && task.get().notice.is_none() {
                    task.remove();
                }
            }
        }
        self.actions.push_back(Action::CallEnded(id));
    }

    /// Ends the server's side of a call: its quota, and the sampling requests that no other call could own.
    pub(super) fn stop_running(&mut self, id: CallId) {
        let Some(call) = self.calls.get_mut(&id).filter(|call| call.is_running) else { return };
        (call.is_running, call.can_park) = (false, false);
        let mut samplings = std::mem::take(&mut call.samplings);
        if let Some(session) = self.sessions.get_mut(&call.session).filter(|_| call.method.is_call()) {
            let (pool, rules) = (session.pool.as_mut().unwrap_or(&mut self.server_pool), &self.server.rules);
            let must_end =
                |id: &SamplingId| self.samplings.get(id).is_none_or(|sampling| !sampling.outlives_calls);
            samplings.extend(pool.leave(id, call.origins(), rules).into_iter().filter(must_end));
            session.forms.close(id.0, rules.max_elicitations_per_call);
        }
        samplings.into_iter().for_each(|sampling| self.end_sampling(sampling));
        self.reassign_queued(id);
    }

    /// It has left the gate, or is to be cancelled there.
    pub(crate) fn end_sampling(&mut self, id: SamplingId) {
        let Some(sampling) = self.samplings.remove(&id) else { return };
        self.pool_of(sampling.session).waiting.remove(&id);
        sampling.owner.and_then(|call| self.calls.get_mut(&call)).map(|call| call.samplings.remove(&id));
        sampling
            .session
            .and_then(|session| self.sessions.get_mut(&session))
            .map(|session| session.samplings.remove(&id));
        // First, so that the gate does not take the end of a question for the agent's refusal.
        self.actions.push_back(Action::SamplingEnded(id));
        sampling.questions.into_iter().for_each(|question| self.withdraw_question(question));
    }
}
