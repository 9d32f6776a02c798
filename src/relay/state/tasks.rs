//! Calls that have become tasks.
//!
//! A legacy task's sampling arrives as ordinary requests, so its call only has to be kept open. A modern
//! task shows its inputs in every report: Sluice answers its own once, and hides them from the agent.

use tokio::time::Instant;

use super::ids::{CallId, SessionId};
use super::inputs::Handling;
use super::records::{self, AgentRequest, Place, Task};
use super::tables::State;
use crate::domain::{Reason, Refusal, Reply};
use crate::mcp::inputs::{Input, MAX_INPUTS};
use crate::mcp::json::{Edit, Object};
use crate::mcp::{Frame, Kind, Member, Method, task};

/// What a request of Sluice's own about a task is made from.
pub(crate) struct TaskContext {
    pub(crate) id: String,
    /// The call's request, with the credentials that the server last accepted for the task.
    pub(crate) request: AgentRequest,
}

/// What follows from a server's report on a task.
pub(crate) struct TaskReport {
    pub(crate) call: CallId,
    /// The new inputs that Sluice answers, each by its index among the report's.
    pub(crate) taken: Vec<(usize, Handling)>,
    /// Set if the task is to be refused, although none of its inputs is.
    pub(crate) refusal: Option<Refusal>,
    /// What the agent is to get instead of the report, if anything.
    pub(crate) shown: Option<Frame>,
}

impl State {
    /// Follows a task through the response to a call, or to a request about a task. Returns the task's id.
    pub(crate) fn note_task_response(
        &mut self,
        id: CallId,
        response: &Frame,
        is_accepted: bool,
        now: Instant,
    ) -> Option<String> {
        let (call, expires) = (self.calls.get(&id)?, now + self.limits.idle.0);
        let (session, method, headers) = (call.session, call.method, call.request.headers.clone());
        if method.is_call() {
            let task = task::created_by(&call.request.frame, call.request.era, response)?.into_owned();
            self.add_task(id, &task, expires);
            return Some(task);
        }
        let task = call.subject.clone();
        // Whoever sent a request that the server rejected has shown no right to the task.
        if let Some(record) = self.find_task_mut(session, &task).filter(|_| is_accepted) {
            record.expires = expires;
            let owner = record.call;
            if response.kind() == Kind::Result {
                self.calls.entry(owner).and_modify(|call| call.request.headers = headers);
            }
            if method == Method::TaskResult
                || (method == Method::CancelTask && response.kind() == Kind::Result)
            {
                self.forget_task(session, &task);
            }
        }
        Some(task)
    }

    /// A `notifications/tasks` has come on the stream of `carrier`.
    pub(crate) fn note_task_notification(
        &mut self,
        session: SessionId,
        id: &str,
        notification: &Frame,
        carrier: Option<CallId>,
    ) {
        if let Some(task) = self.find_task_mut(session, id).filter(|task| task.refusal.is_none()) {
            task.notification = carrier.map(|call| (notification.clone(), call));
        }
    }

    /// `None` if Sluice did not see the task begin, or has forgotten it.
    pub(crate) fn report_task(
        &mut self,
        session: SessionId,
        id: &str,
        report: &Frame,
        inputs: &[Input],
    ) -> Option<TaskReport> {
        let (call, is_over) = (self.find_task(session, id)?.call, task::is_over(report));
        let (mut taken, mut refusal) = (Vec::new(), None);
        for (index, input) in inputs.iter().enumerate().filter(|_| !is_over) {
            let task = self.find_task(session, id)?;
            if task.refusal.is_some() || task.is_taken(&input.key).is_some() {
                continue;
            }
            let over_quota =
                || Refusal::new(Reason::Quota, "the task asks for more than its quota").by("maxPerCall");
            if task.input_count() == MAX_INPUTS {
                (self.find_task_mut(session, id)?.refusal, refusal) =
                    (Some(over_quota()), Some(over_quota()));
                break;
            }
            let handling = self.handle_input(session, Some(call), input.method);
            let (task, is_taken) = (self.find_task_mut(session, id)?, !matches!(handling, Handling::Pass));
            task.note_input(&input.key, is_taken);
            // Until the gate has said why, and so that the rest of a flood is not started.
            task.refusal = handling.is_over_quota().then(over_quota);
            taken.extend(is_taken.then_some((index, handling)));
        }
        let shown = self.render_task(session, id, report, inputs);
        if is_over {
            self.end_call(call);
        }
        Some(TaskReport { call, taken, refusal, shown })
    }

    /// `None` once the task's call has ended.
    pub(crate) fn task_context(&self, call: CallId) -> Option<TaskContext> {
        let call = self.calls.get(&call)?;
        Some(TaskContext { id: call.task.clone()?, request: call.request.clone() })
    }

    /// Ends a task's call, and tells the agent why. The server's side is yet to be cancelled, with the result.
    pub(crate) fn refuse_task(&mut self, call: CallId, refusal: Refusal) -> Option<TaskContext> {
        let (context, session) = (self.task_context(call)?, self.calls.get(&call)?.session);
        self.find_task_mut(session, &context.id)?.refusal = Some(refusal);
        self.announce_task(session, &context.id);
        self.find_task_mut(session, &context.id)?.notification = None;
        self.end_call(call);
        Some(context)
    }

    /// Takes the responses to Sluice's own questions out of the agent's `tasks/update`, and any to inputs that
    /// it was not shown. `None` if that leaves nothing for the server.
    pub(crate) fn take_task_responses(&mut self, session: SessionId, update: &Frame) -> Option<Frame> {
        let task = update.subject().and_then(|id| self.find_task(session, &id));
        let responses = Object::or_empty(update.member(Member::InputResponses));
        let is_own = |key: &&str| {
            records::is_own_key(key) || task.is_some_and(|task| task.is_taken(key) == Some(true))
        };
        let removed: Vec<Edit<'_>> =
            responses.members().map(|(key, _)| key).filter(is_own).map(|key| (key, None)).collect();
        if removed.is_empty() {
            return Some(update.clone());
        }
        let questions =
            task.into_iter().flat_map(|task| self.questions_at(Place::Queued(task.call), task.call));
        let answers: Vec<_> =
            questions.filter_map(|(id, question)| Some((id, responses.get(&question.key)?))).collect();
        for (question, answer) in answers {
            self.end_question(question, Ok(Reply(answer.into())));
        }
        (removed.len() < responses.members().count())
            .then(|| update.with_member(Member::InputResponses, &responses.with(&removed)))
    }

    pub(super) fn forget_task(&mut self, session: SessionId, id: &str) {
        if let Some(task) = self.sessions.get_mut(&session).and_then(|session| session.tasks.remove(id)) {
            self.end_call(task.call);
        }
    }

    fn add_task(&mut self, call_id: CallId, id: &str, expires: Instant) {
        let Some(call) = self.calls.get_mut(&call_id).filter(|call| call.is_running && call.task.is_none())
        else {
            return;
        };
        (call.task, call.can_park) = (Some(id.into()), false);
        let session = call.session;
        self.forget_task(session, id);
        let Some(tasks) = self.sessions.get_mut(&session).map(|session| &mut session.tasks) else { return };
        // Refused tasks are no longer open calls, so they need a bound of their own.
        if tasks.len() >= self.limits.open_calls as usize {
            let ended = tasks.iter().filter(|(_, task)| !self.calls.contains_key(&task.call));
            ended.min_by_key(|(_, task)| task.expires).map(|(id, _)| id.clone()).map(|id| tasks.remove(&id));
        }
        tasks.insert(id.into(), Task::new(call_id, id, expires, &self.memory));
        self.reassign_queued(call_id);
        self.assign_waiting(call_id);
    }
}
