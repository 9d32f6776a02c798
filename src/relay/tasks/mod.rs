//! Calls that have become tasks, and the door for a modern task's inputs.
//!
//! A legacy task's sampling arrives as ordinary requests, so it only has to be kept open. A modern
//! task shows its inputs on every poll: Sluice answers its own once, and hides them from the agent.

mod driver;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use self::driver::Driver;
use super::call::Call;
use super::claim::Claim;
use super::output::{Outbox, Output};
use super::parked::Asked;
use super::questions;
use super::round_trip::Response;
use super::session::{Hold, Session};
use crate::config::Elicitation;
use crate::domain::{Door, Reason, Refusal};
use crate::mcp::inputs::{self, Input};
use crate::mcp::json::{self, Edit, Object};
use crate::mcp::{Era, Frame, Kind, Member, Method, Remains, build};
use crate::transport::{Fault, Head};

pub(super) struct Task {
    pub(super) id: String,
    state: Mutex<State>,
}

impl Task {
    /// Adds a question of Sluice's own to the inputs that the agent is shown.
    pub(super) fn ask(&self, asked: Asked) {
        let mut state = self.state.lock();
        state.asks.push(asked);
        state.announce();
    }
}

#[derive(Default)]
struct State {
    /// Each key that the server has used, and whether Sluice took it.
    taken: HashMap<String, bool>,
    asks: Vec<Asked>,
    refusal: Option<Refusal>,
    /// The last `notifications/tasks` and its stream, for an agent that does not poll.
    notice: Option<(Frame, Outbox)>,
}

/// The task whose state this response to `call` gives, as a modern server does.
pub(super) fn reported<'a>(call: &'a Call, response: &'a Frame) -> Option<Cow<'a, str>> {
    match (call.era, call.method) {
        (Era::Modern, Method::GetTask) if response.kind() == Kind::Result => {
            Some(call.subject.as_str().into())
        }
        (Era::Modern, method) if method.is_call() && response.string(Member::ResultType)? == "task" => {
            response.string(Member::TaskId)
        }
        _ => None,
    }
}

pub(super) fn concerns(call: &Call, response: &Frame) -> bool {
    matches!(call.method, Method::GetTask | Method::TaskResult | Method::CancelTask)
        || response.member(Member::Task).or(response.member(Member::TaskId)).is_some()
}

/// Follows a task through a response. Returns the frame that the agent is to get instead, if any.
pub(super) async fn observe(
    Hold { session, call }: &Hold,
    response: &Response,
) -> Result<Option<Frame>, Fault> {
    let frame = &response.frame;
    let asked_for_task = call.era == Era::Legacy && call.request().member(Member::Task).is_some();
    let legacy_task =
        || Object::parse(frame.member(Member::Task).filter(|_| asked_for_task)?)?.string("taskId");
    let id = if call.method.is_call() {
        reported(call, frame).or_else(legacy_task)
    } else {
        Some(call.subject.as_str().into())
    };
    let Some(id) = id else { return show(session, None, frame).await };
    if call.method.is_call() {
        let _ = call.task.set(Task { id: id.to_string(), state: Mutex::default() });
        session.calls.lock().add_task(&id, call, &session.route.server().rules);
    }
    let owner = session.calls.lock().task(&id);
    if let Some(owner) = &owner {
        let (headers, mut state) = (call.headers(), owner.state.lock());
        (state.headers, state.expires) = (headers, Some(Instant::now() + session.route.limits.idle.0));
        drop(state);
        let is_over = (call.method == Method::TaskResult && response.status().is_success())
            || (call.method == Method::CancelTask && frame.kind() == Kind::Result);
        if is_over {
            session.end_call(owner);
        }
    }
    show(session, owner, frame).await
}

/// Follows a task through a notification. Returns the frame that the agent is to get instead, if any.
pub(super) async fn notified(
    session: &Arc<Session>,
    notice: &Frame,
    out: Option<&Outbox>,
) -> Result<Option<Frame>, Fault> {
    let owner = notice.string(Member::TaskId).and_then(|id| session.calls.lock().task(&id));
    if let Some(task) =
        owner.as_ref().and_then(|call| call.task.get()).filter(|_| notice.method() == Method::TaskChanged)
    {
        task.state.lock().notice = out.map(|out| (notice.clone(), out.clone()));
    }
    show(session, owner, notice).await
}

/// Takes the responses to Sluice's own questions out of a `tasks/update`, and any to inputs that the
/// agent was not shown. If that leaves nothing, it acknowledges the update and returns `None`.
pub(super) fn take_own_replies(session: &Session, update: &Frame, out: &Outbox) -> Option<Frame> {
    let owner = update.subject().and_then(|id| session.calls.lock().task(&id));
    let unknown = Mutex::default();
    let mut state =
        owner.as_ref().and_then(|call| call.task.get()).map_or(&unknown, |task| &task.state).lock();
    let responses = Object::or_empty(update.member(Member::InputResponses));
    let is_ours = |key: &&str| questions::is_own(key) || state.taken.get(*key) == Some(&true);
    let removed: Vec<Edit<'_>> =
        responses.members().map(|(key, _)| key).filter(is_ours).map(|key| (key, None)).collect();
    if removed.is_empty() {
        return Some(update.clone());
    }
    for asked in state.asks.extract_if(.., |asked| responses.get(&asked.key).is_some()) {
        responses.get(&asked.key).map(|response| asked.reply.send(response.into()));
    }
    if removed.len() < responses.members().count() {
        return Some(update.with_member(Member::InputResponses, &responses.with(&removed)));
    }
    out.finish(Output::Whole(
        Head::default(),
        Some(build::result(update.raw_id(), r#"{"resultType":"complete"}"#)),
    ));
    None
}

/// Starts on whatever is new in a task's state, and returns that state as the agent is to see it.
async fn show(
    session: &Arc<Session>,
    owner: Option<Arc<Call>>,
    frame: &Frame,
) -> Result<Option<Frame>, Fault> {
    let inputs = inputs::of(frame).map_err(|cause| Fault::Unreadable(cause, Remains::Unknown))?;
    let Some((call, task)) = owner.as_ref().and_then(|call| Some((call, call.task.get()?))) else {
        return Ok(refuse_unknown(session, inputs).await.map(|refusal| failed(frame, &refusal)));
    };
    let driver = Driver { session: session.clone(), call: call.clone() };
    let is_over = is_over(frame);
    if !is_over {
        inputs.iter().for_each(|input| driver.start(task, input));
    }
    let state = task.state.lock();
    let shown = state.render(frame, &inputs);
    // A refused task is remembered, since the server will only say that it was cancelled.
    let is_done = is_over && state.refusal.is_none();
    drop(state);
    if is_done {
        session.end_call(call);
    }
    Ok(shown)
}

/// Of a task that Sluice did not see begin, it knows neither the tool nor the quota used.
async fn refuse_unknown(session: &Arc<Session>, inputs: Vec<Input>) -> Option<Refusal> {
    let server = session.route.server();
    let is_withheld = |input: &Input| match input.method {
        Method::ListRoots => server.rules.roots.is_some(),
        Method::Elicit => server.rules.elicitation == Elicitation::Refuse,
        _ => false,
    };
    let unknown = Refusal::new(Reason::NoCall, "its task began before Sluice did, or has expired");
    let withholds = inputs.iter().any(is_withheld);
    let Some(input) = inputs.into_iter().find(|input| input.method == Method::CreateMessage) else {
        return withholds.then_some(unknown);
    };
    let claim = Claim::without_call(session);
    let outcome =
        session.route.tasks.spawn(async move { claim.redeem(Door::Task, input.params().into()).await });
    Some(outcome.await.ok().and_then(Result::err).unwrap_or(unknown))
}

fn is_over(frame: &Frame) -> bool {
    frame
        .string(Member::Status)
        .is_some_and(|status| matches!(status.as_ref(), "completed" | "failed" | "cancelled"))
}

/// A tool's failure is a completed task whose result is an error.
fn failed(frame: &Frame, refusal: &Refusal) -> Frame {
    let result = refusal.tool_result();
    frame.with_members(&[
        ("status", Some("\"completed\"")),
        ("result", Some(&result)),
        ("inputRequests", None),
        ("statusMessage", None),
        ("error", None),
    ])
}

impl State {
    fn render(&self, frame: &Frame, inputs: &[Input]) -> Option<Frame> {
        if frame.kind() == Kind::Error && inputs.is_empty() {
            return None;
        }
        if let Some(refusal) = &self.refusal {
            return Some(failed(frame, refusal));
        }
        let is_agents = |input: &&Input| {
            self.taken.get(&input.key) == Some(&false) && input.method != Method::CreateMessage
        };
        let passed: Vec<_> =
            inputs.iter().filter(is_agents).map(|input| (&input.key, &input.entry)).collect();
        let own = self.asks.iter().filter(|asked| !asked.reply.is_closed() && !is_over(frame));
        let own: Vec<_> = own.map(|asked| (&asked.key, &asked.entry)).collect();
        if passed.len() == inputs.len() && own.is_empty() {
            return None;
        }
        let entries = (passed.len() + own.len() > 0).then(|| json::object(passed.into_iter().chain(own)));
        let status = if entries.is_some() { "\"input_required\"" } else { "\"working\"" };
        let status = if is_over(frame) { frame.member(Member::Status) } else { Some(status) };
        Some(frame.with_members(&[("status", status), ("inputRequests", entries.as_deref())]))
    }

    /// Tells a listening agent of a change that the server knows nothing of.
    fn announce(&self) {
        let Some((notice, out)) = &self.notice else { return };
        if let Some(shown) = self.render(notice, &inputs::of(notice).unwrap_or_default()) {
            out.try_send(Output::Event(shown.into()));
        }
    }
}
