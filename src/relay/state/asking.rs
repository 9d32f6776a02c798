//! Asking the agent something, and its answer.
//!
//! Every question lives and ends the same way. Only how it is shown depends on the agent's era and on the
//! call: as a request on a stream, as an input of the call's task, or by parking the call (`parking`).

use super::action::{Action, Stream};
use super::ids::{CallId, QuestionId, SamplingId, SessionId};
use super::records::{self, Asker, Call, Place, Question, Scope};
use super::tables::State;
use crate::domain::{AskError, AskKind, Reply};
use crate::mcp::capabilities::AgentCapabilities;
use crate::mcp::inputs::{self, Input};
use crate::mcp::{Era, Frame, Id, Method, build, json, task};

pub(crate) struct Asked {
    pub(crate) id: QuestionId,
    /// For the asker to send, since it may be large and have to wait for room on the stream.
    pub(crate) request: Option<(Stream, Frame)>,
}

/// How a question could reach the agent.
#[derive(Clone, Copy)]
enum Carrier {
    Request(SessionId, Stream),
    Call(CallId),
}

impl State {
    pub(crate) fn can_ask(&self, sampling: SamplingId, kind: AskKind) -> bool {
        self.carriers(sampling, kind).next().is_some()
    }

    /// `params` are those of a form, or of `CreateMessage`.
    pub(crate) fn ask(&mut self, sampling: SamplingId, kind: AskKind, params: String) -> Asked {
        let carrier = self.best_of(self.carriers(sampling, kind));
        let id = self.add_question(records::new_key(), Asker::Gate(sampling, kind), params);
        let mut task = None;
        if let Some(sampling) = self.samplings.get_mut(&sampling) {
            sampling.questions.push(id);
            task.clone_from(&sampling.task);
        }
        if let Some(Carrier::Request(session, stream)) = carrier
            && let Some((question, record)) = self.questions.get_mut(&id).zip(self.sessions.get_mut(&session))
        {
            question.place = Place::Sent(session, stream);
            record.sent_questions.insert(question.key.clone(), id);
            let params = task::related_to(std::mem::take(&mut question.content), task.as_deref());
            let request = build::request(&json::quote(&question.key), question.method(), &params);
            return Asked { id, request: Some((stream, request)) };
        }
        self.assign(id);
        Asked { id, request: None }
    }

    /// Passes on one of the server's own inputs, from a round that Sluice has taken over.
    pub(crate) fn forward_input(&mut self, call: CallId, input: Input) -> Asked {
        let entry = input.entry().into();
        let id = self.add_question(input.key, Asker::Server(call), entry);
        self.assign(id);
        Asked { id, request: None }
    }

    /// Says whether a legacy agent's message is a response to Sluice, however late. It then goes no further.
    pub(crate) fn take_response(&mut self, session: SessionId, message: &Frame) -> bool {
        let Id::Text(key) = message.id() else { return false };
        if !message.is_response() || !records::is_own_key(&key) {
            return false;
        }
        if let Some(&id) = self.sessions.get(&session).and_then(|session| session.sent_questions.get(&key)) {
            self.end_question(
                id,
                message.result().map(|result| Reply(result.into())).ok_or(AskError::Refused),
            );
        }
        true
    }

    /// The asker no longer wants an answer.
    pub(crate) fn withdraw_question(&mut self, id: QuestionId) {
        if let Some(Question { key, place: Place::Sent(_, stream), .. }) = self.questions.get(&id) {
            self.actions.push_back(Action::Send(*stream, build::cancelled(&json::quote(key))));
        }
        self.end_question(id, Err(AskError::Abandoned));
    }

    pub(super) fn end_question(&mut self, id: QuestionId, answer: Result<Reply, AskError>) {
        let place = self.questions.get(&id).map(|question| question.place);
        self.unassign(id);
        let Some(question) = self.questions.remove(&id) else { return };
        if let Asker::Gate(sampling, _) = question.asker
            && let Some(sampling) = self.samplings.get_mut(&sampling)
        {
            sampling.questions.retain(|other| *other != id);
        }
        self.actions.push_back(Action::QuestionEnded(id, answer));
        // An envelope that was about to park the call has kept other questions from it.
        if let Some(Place::Queued(call)) = place {
            self.assign_waiting(call);
        }
    }

    /// Finds a place again for what a call has not yet shown, after a change in what it can carry.
    pub(super) fn reassign_queued(&mut self, call: CallId) {
        let queued = self.questions_at(Place::Queued(call), call).map(|(id, _)| id).collect::<Vec<_>>();
        queued.iter().for_each(|id| self.unassign(*id));
        queued.into_iter().for_each(|id| self.assign(id));
    }

    /// Lets a call that has just become able to show questions take those that had no call.
    pub(super) fn assign_waiting(&mut self, call: CallId) {
        let mut next = self.unassigned.first().copied();
        while let Some(id) = next.filter(|_| self.is_ready(Carrier::Call(call))) {
            next = self.unassigned.range(id..).nth(1).copied();
            self.unassign(id);
            self.assign(id);
        }
    }

    pub(super) fn questions_at(
        &self,
        place: Place,
        call: CallId,
    ) -> impl Iterator<Item = (QuestionId, &Question)> {
        let ids = self.calls.get(&call).into_iter().flat_map(|call| &call.questions);
        ids.filter_map(move |id| {
            Some((*id, self.questions.get(id).filter(|question| question.place == place)?))
        })
    }

    /// A task's state as the agent is to see it, or `None` if that is the server's own `report`.
    pub(super) fn render_task(
        &self,
        session: SessionId,
        id: &str,
        report: &Frame,
        inputs: &[Input],
    ) -> Option<Frame> {
        let task = self.find_task(session, id)?;
        let own =
            self.questions_at(Place::Queued(task.call), task.call).map(|(_, question)| question.to_input());
        task.render(report, inputs, &own.collect::<Vec<_>>())
    }

    /// Tells an agent that listens to a task of a change that the server knows nothing of.
    pub(super) fn announce_task(&mut self, session: SessionId, id: &str) {
        let Some((report, stream)) = self.find_task(session, id).and_then(|task| task.notification.clone())
        else {
            return;
        };
        let shown = self.render_task(session, id, &report, &inputs::of(&report).unwrap_or_default());
        self.actions.extend(shown.map(|shown| Action::Send(Stream::Call(stream), shown)));
    }

    fn add_question(&mut self, key: String, asker: Asker, content: String) -> QuestionId {
        let id = QuestionId(self.next_id());
        self.questions.insert(id, Question { key, asker, content, place: Place::Unassigned });
        id
    }

    /// Gives a question to a call, leaves it for the first that can show it, or ends it if none ever could.
    fn assign(&mut self, id: QuestionId) {
        let Some(question) = self.questions.get(&id) else { return };
        let (carrier, has_no_other) = match question.asker {
            Asker::Server(call) => {
                (self.calls.get(&call).filter(|call| call.can_park).map(|_| Carrier::Call(call)), true)
            }
            Asker::Gate(sampling, kind) => (
                self.best_of(
                    self.carriers(sampling, kind).filter(|carrier| matches!(carrier, Carrier::Call(_))),
                ),
                self.samplings.get(&sampling).is_some_and(|sampling| sampling.owner.is_some()),
            ),
        };
        match carrier {
            Some(carrier @ Carrier::Call(call)) if has_no_other || self.is_ready(carrier) => {
                self.queue(id, call)
            }
            Some(_) => drop(self.unassigned.insert(id)),
            None => self.end_question(id, Err(AskError::Unable)),
        }
    }

    fn queue(&mut self, id: QuestionId, call_id: CallId) {
        let Some((question, call)) = self.questions.get_mut(&id).zip(self.calls.get_mut(&call_id)) else {
            return;
        };
        question.place = Place::Queued(call_id);
        call.questions.insert(id);
        match (call.session, call.task.clone()) {
            (session, Some(task)) => self.announce_task(session, &task),
            (_, None) => self.actions.push_back(Action::QuestionQueued(call_id)),
        }
    }

    fn unassign(&mut self, id: QuestionId) {
        let Some(question) = self.questions.get_mut(&id) else { return };
        match std::mem::replace(&mut question.place, Place::Unassigned) {
            Place::Unassigned => drop(self.unassigned.remove(&id)),
            Place::Queued(call) | Place::Shown(call) => {
                self.calls.get_mut(&call).map(|call| call.questions.remove(&id));
            }
            Place::Sent(session, _) => {
                self.sessions.get_mut(&session).map(|session| session.sent_questions.remove(&question.key));
            }
        }
    }

    /// The first that would show a question at once, or else the first.
    fn best_of(&self, mut carriers: impl Iterator<Item = Carrier>) -> Option<Carrier> {
        let first = carriers.next()?;
        std::iter::once(first).chain(carriers).find(|carrier| self.is_ready(*carrier)).or(Some(first))
    }

    /// A parked call shows nothing until the agent resumes it, which may be never. An envelope parks its call.
    fn is_ready(&self, carrier: Carrier) -> bool {
        let Carrier::Call(id) = carrier else { return true };
        let has_envelope =
            || self.questions_at(Place::Queued(id), id).any(|(_, question)| question.is_envelope());
        self.calls.get(&id).is_some_and(|call| call.task.is_some() || (call.has_stream() && !has_envelope()))
    }

    /// One for each call that the sampling request may belong to and that can carry this kind, oldest first.
    fn carriers(&self, id: SamplingId, kind: AskKind) -> impl Iterator<Item = Carrier> {
        let calls: Box<dyn Iterator<Item = &CallId>> = match self.samplings.get(&id) {
            None => Box::new(std::iter::empty()),
            Some(sampling) if sampling.owner.is_some() => Box::new(sampling.owner.iter()),
            Some(sampling) => {
                let calls: Box<dyn Iterator<Item = &CallId>> =
                    match sampling.session.and_then(|id| self.sessions.get(&id)) {
                        Some(session) => Box::new(session.calls.iter()),
                        None => Box::new(self.calls.keys()),
                    };
                let is_call = |call: &&CallId| self.calls.get(call).is_some_and(|call| call.method.is_call());
                Box::new(calls.take_while(move |call| call.0 < id.0).filter(is_call))
            }
        };
        calls.filter_map(move |id| self.carrier(*id, self.calls.get(id)?, kind))
    }

    fn carrier(&self, id: CallId, call: &Call, kind: AskKind) -> Option<Carrier> {
        let session = self.sessions.get(&call.session)?;
        let capabilities = || match (call.request.era, session.scope) {
            (Era::Modern, _) => AgentCapabilities::of(&call.request.as_sent),
            (Era::Legacy, Scope::Own) => session.capabilities,
            (Era::Legacy, Scope::Shared) => self.shared_capabilities,
        };
        let is_able = match kind {
            AskKind::Form => capabilities().forms,
            AskKind::Sampling => capabilities().sampling,
            AskKind::Envelope => call.method == Method::CallTool && call.task.is_none(),
            AskKind::Server => false,
        };
        if !is_able || !call.is_running {
            return None;
        }
        if call.request.era == Era::Modern || kind == AskKind::Envelope {
            return (call.task.is_some() || call.can_park).then_some(Carrier::Call(id));
        }
        let of_task_result = || {
            let task = call.task.as_ref()?;
            let waits_for_task = |other: &Call| other.takes_messages() && other.followed_tasks.contains(task);
            self.calls_of(call.session).find(|(_, other)| waits_for_task(other)).map(|(id, _)| id)
        };
        let stream = call.takes_messages().then_some(id).or_else(of_task_result).map(Stream::Call);
        Some(Carrier::Request(call.session, stream.or_else(|| self.get_stream(call.session))?))
    }
}
