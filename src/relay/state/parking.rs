//! Showing questions by ending the agent's request with them. The call is then parked, and goes on when the
//! agent comes back with a token: in its next round, or with an envelope's answer.

use tokio::time::Instant;

use super::ids::CallId;
use super::records::{AgentRequest, Call, Parking, Place};
use super::tables::State;
use crate::domain::{AskError, Reply};
use crate::mcp::json::{self, Object};
use crate::mcp::{Frame, Member, build};

const TOKEN_PREFIX: &str = "sluice-parked-";

/// What the agent is to be shown.
pub(crate) enum Parked {
    /// With the whole of `inputRequests`.
    Round { token: String, inputs: String },
    /// With the params of `CreateMessage`.
    Envelope { token: String, params: String },
}

impl Parked {
    /// The token in a request's `requestState`, if it is one of Sluice's.
    pub(crate) fn token_in(request: &Frame) -> Option<String> {
        request.string(Member::RequestState).filter(|state| state.starts_with(TOKEN_PREFIX)).map(String::from)
    }
}

impl State {
    /// From now on, the call runs apart from the agent's request.
    pub(crate) fn allow_parking(&mut self, id: CallId) {
        self.calls.entry(id).and_modify(|call| call.can_park = call.is_running);
        self.assign_waiting(id);
    }

    /// The server has given its last response to such a call, which the agent has yet to fetch.
    pub(crate) fn server_finished(&mut self, id: CallId) {
        match self.calls.get(&id) {
            Some(call) if call.has_reader() => self.stop_running(id),
            _ => self.end_call(id),
        }
    }

    /// Parks the call with its next envelope, or with all its inputs up to there. `None` if it has no question.
    pub(crate) fn park(&mut self, id: CallId, now: Instant) -> Option<Parked> {
        self.calls.get(&id).filter(|call| call.can_park && call.has_stream())?;
        let queued: Vec<_> = self.questions_at(Place::Queued(id), id).collect();
        let (_, first) = queued.first()?;
        let (token, is_envelope) = (format!("{TOKEN_PREFIX}{}", build::token()), first.is_envelope());
        let shown =
            &queued[..queued.iter().take_while(|(_, question)| !question.is_envelope()).count().max(1)];
        let parked = match is_envelope {
            true => Parked::Envelope { token: token.clone(), params: first.content.clone() },
            false => {
                let inputs = json::object(shown.iter().map(|(_, question)| question.to_input()));
                Parked::Round { token: token.clone(), inputs }
            }
        };
        for question in shown.iter().map(|(question, _)| *question).collect::<Vec<_>>() {
            self.questions.entry(question).and_modify(|question| {
                (question.place, question.content) = (Place::Shown(id), String::new());
            });
        }
        self.parked.insert(token.clone(), id);
        let call = self.calls.get_mut(&id)?;
        (call.parking, call.expires) = (Some(Parking { token, is_envelope }), Some(now + self.limits.idle.0));
        self.reassign_queued(id);
        Some(parked)
    }

    /// Takes the responses to what the agent was shown, and no others. `detach` must follow.
    pub(crate) fn resume_round(&mut self, token: &str, request: &AgentRequest) -> Option<CallId> {
        let is_same_call = |call: &Call| {
            request.frame.method() == call.method && request.frame.subject() == call.request.frame.subject()
        };
        let id = self
            .find_parked(token, false)
            .filter(|id| self.calls.get(id).is_some_and(|call| is_same_call(call)))?;
        self.calls.get_mut(&id)?.request =
            AgentRequest { era: self.calls.get(&id)?.request.era, ..request.clone() };
        let responses = Object::or_empty(request.frame.member(Member::InputResponses));
        self.unpark(id, |key| responses.get(key));
        Some(id)
    }

    /// `answer` is a result of `CreateMessage`. `detach` must follow.
    pub(crate) fn resume_envelope(
        &mut self,
        token: &str,
        answer: &str,
        request: &AgentRequest,
    ) -> Option<CallId> {
        let id = self.find_parked(token, true)?;
        self.calls.get_mut(&id)?.request.as_sent = request.as_sent.clone();
        self.unpark(id, |_| Some(answer));
        Some(id)
    }

    /// The agent will never come back with this token.
    pub(crate) fn end_parked(&mut self, token: &str) {
        if let Some(&id) = self.parked.get(token) {
            self.end_call(id);
        }
    }

    fn find_parked(&self, token: &str, is_envelope: bool) -> Option<CallId> {
        let id = *self.parked.get(token)?;
        (self.calls.get(&id)?.parking.as_ref()?.is_envelope == is_envelope).then_some(id)
    }

    fn unpark<'a>(&mut self, id: CallId, answer_to: impl Fn(&str) -> Option<&'a str>) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        call.parking.take().map(|parking| self.parked.remove(&parking.token));
        (call.streams, call.expires) = (call.streams + 1, None);
        self.sessions.entry(call.session).and_modify(|session| session.is_active = true);
        let shown =
            self.questions_at(Place::Shown(id), id).map(|(id, question)| (id, answer_to(&question.key)));
        for (question, answer) in shown.collect::<Vec<_>>() {
            self.end_question(question, answer.map(|answer| Reply(answer.into())).ok_or(AskError::Abandoned));
        }
        self.assign_waiting(id);
    }
}
