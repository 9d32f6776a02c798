//! One open request of the agent's. A tool call lasts through all its rounds and its task.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio::time::Instant;

use super::refusals::Refusals;
use crate::config::UserSource;
use crate::domain::Origin;
use crate::limits::{Account, Exhausted, Permit};
use crate::mcp::{Era, Frame, Id, Method, build, json, meta, task};
use crate::relay::state::ids::{QuestionId, SamplingId, SessionId};
use crate::transport::RecentIds;

const PROGRESS_PERIOD: Duration = Duration::from_secs(5);
/// The record, and the work that serves it. Its messages have permits of their own.
const CALL_BYTES: usize = 8 << 10;

#[derive(Clone)]
pub(crate) struct AgentRequest {
    /// As the server is to get it, with Sluice's capabilities.
    pub(crate) frame: Frame,
    pub(crate) as_sent: Frame,
    pub(crate) headers: Arc<HeaderMap>,
    pub(crate) era: Era,
}

pub(crate) struct Call {
    pub(crate) session: SessionId,
    pub(crate) method: Method,
    /// The tool, prompt, resource or task.
    pub(crate) subject: String,
    /// As its first request named them.
    users: Vec<String>,
    pub(crate) refusals: Option<Box<Refusals>>,
    /// The agent's latest request in this call. One that submits an envelope's answer is not meant for the
    /// server, and replaces only `as_sent`.
    pub(crate) request: AgentRequest,
    /// For a legacy call, by which a server may show that a request belongs to it.
    pub(crate) trace_id: Option<String>,
    /// How many requests of the agent's are waiting on it. A resumed stream may overlap the one before.
    pub(crate) streams: u32,
    /// Set while it waits for the agent to come back.
    pub(crate) expires: Option<Instant>,
    /// Until the server has answered. Only so long does the call have a quota.
    pub(crate) is_running: bool,
    /// Whether it runs apart from the agent's request, so that the request can end with a question.
    pub(crate) can_park: bool,
    pub(crate) parking: Option<Parking>,
    /// The task that it has become.
    pub(crate) task: Option<String>,
    /// The tasks that the agent waits for with this request.
    pub(crate) followed_tasks: Vec<String>,
    /// Those that are known to be this call's, and are in the gate.
    pub(crate) samplings: BTreeSet<SamplingId>,
    /// Those that it carries to the agent, oldest first.
    pub(crate) questions: BTreeSet<QuestionId>,
    pub(crate) event_ids: RecentIds,
    /// The last value that the agent was given.
    pub(crate) progress: f64,
    /// The seconds for which a server without sessions has sent nothing, since Sluice answered it.
    pub(crate) silence: Option<u32>,
    progress_sent: Option<Instant>,
    _memory: Permit,
}

pub(crate) struct Parking {
    /// Resumes the call, once.
    pub(crate) token: String,
    pub(crate) is_envelope: bool,
}

impl Call {
    pub(crate) fn new(
        session: SessionId,
        request: AgentRequest,
        user: Option<&UserSource>,
        memory: &Account,
    ) -> Result<Self, Exhausted> {
        let AgentRequest { frame, headers, era, .. } = &request;
        let is_legacy_call = *era == Era::Legacy && frame.method().is_call();
        let traceparent = is_legacy_call.then(|| meta::traceparent(frame, headers)).flatten();
        let (subject, followed_tasks) = (frame.subject().unwrap_or_default(), task::followed_by(frame));
        let users = user
            .filter(|_| frame.method().is_call() || frame.method() == Method::CreateMessage)
            .map_or_default(|source| source.users(frame, headers));
        let names = (1 + users.len().max(1)) * subject.len()
            + followed_tasks.iter().chain(&users).map(|name| size_of_val(name) + name.len()).sum::<usize>();
        Ok(Self {
            _memory: memory.try_take_long_term(CALL_BYTES + names)?,
            session,
            method: frame.method(),
            subject: subject.into(),
            users,
            refusals: None,
            trace_id: traceparent.as_deref().and_then(meta::trace_id).map(String::from),
            streams: 1,
            expires: None,
            is_running: true,
            can_park: false,
            parking: None,
            task: None,
            followed_tasks,
            samplings: BTreeSet::new(),
            questions: BTreeSet::new(),
            event_ids: RecentIds::default(),
            progress: 0.0,
            silence: None,
            progress_sent: None,
            request,
        })
    }

    /// One for each of its users, or one with none.
    pub(crate) fn origins(&self) -> impl Iterator<Item = Origin> {
        let users = self.users.iter().cloned().map(Some).chain(self.users.is_empty().then_some(None));
        users.map(|user| Origin { tool: self.subject.clone(), user })
    }

    pub(crate) fn traceparent(&self) -> Option<String> {
        meta::traceparent(&self.request.frame, &self.request.headers)
    }

    /// Whether a request of the agent's is waiting for what this call does next.
    pub(crate) fn has_stream(&self) -> bool {
        self.streams > 0 && self.parking.is_none()
    }

    /// Whether its response would reach the agent, now or when it is resumed.
    pub(crate) fn has_reader(&self) -> bool {
        self.streams > 0 || self.parking.is_some()
    }

    /// Whether Sluice may put a message of its own on that stream. It may not on the reply to
    /// `initialize`, whose head must wait for the session's id.
    pub(crate) fn takes_messages(&self) -> bool {
        self.has_stream() && self.method != Method::Initialize
    }

    /// Whether the agent still expects a response with this id.
    pub(crate) fn awaits_response(&self, id: &Id) -> bool {
        self.task.is_none()
            && (self.request.era == Era::Legacy || self.has_stream())
            && self.request.as_sent.id() == *id
    }

    /// Says whether it is time to tell the agent again that the call is waiting, and notes it if so.
    pub(crate) fn is_due_progress(&mut self, now: Instant) -> bool {
        let is_due = self.has_stream() && self.progress_sent.is_none_or(|sent| now - sent >= PROGRESS_PERIOD);
        if is_due {
            self.progress_sent = Some(now);
        }
        is_due
    }

    /// A notification that keeps the agent from timing out, if it asked for progress.
    pub(crate) fn next_progress(&mut self) -> Option<Frame> {
        // Progress must rise, so the step is too small to overtake the server's next value.
        self.progress = (self.progress + 1e-6).max(self.progress.next_up());
        let token =
            self.request.as_sent.meta().get(meta::PROGRESS_TOKEN).filter(|_| self.progress.is_finite())?;
        let (progress, message) =
            (self.progress.to_string(), json::quote("Waiting for a model's answer or its approval"));
        let params = json::object([("progressToken", token), ("progress", &progress), ("message", &message)]);
        Some(build::notification(Method::Progress, &params))
    }
}
