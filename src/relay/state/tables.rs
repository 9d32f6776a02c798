//! The tables that hold every record, and the lookups that several groups of events need.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use http::{HeaderMap, HeaderValue};

use super::action::{Action, Stream};
use super::ids::{CallId, QuestionId, SamplingId, SessionId};
use super::records::{Call, FormCounts, Pool, Question, Sampling, Session, Task};
use crate::config::{Endpoint, Limits, Server};
use crate::limits::{Account, Exhausted};
use crate::mcp::capabilities::AgentCapabilities;
use crate::mcp::headers::{self, SESSION};

/// How the agent reaches Sluice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Front {
    Http,
    Stdio,
}

/// One of `limits` is used up.
#[derive(Debug)]
pub(crate) enum LimitReached {
    Count { what: &'static str, key: &'static str, limit: u32 },
    Memory,
}

impl From<Exhausted> for LimitReached {
    fn from(Exhausted: Exhausted) -> Self {
        Self::Memory
    }
}

/// An event about something that has ended changes nothing.
pub(crate) struct State {
    pub(super) server: Arc<Server>,
    pub(super) limits: Limits,
    pub(super) front: Front,
    /// Each session, call and task has a permit for what it holds.
    pub(super) memory: Account,
    pub(super) sessions: BTreeMap<SessionId, Box<Session>>,
    pub(super) session_names: HashMap<HeaderValue, SessionId>,
    pub(super) shared_session: Option<SessionId>,
    /// The shared session began under other settings, and is replaced once it is idle.
    pub(super) is_shared_session_outdated: bool,
    /// From the latest handshake with a server that has no sessions.
    pub(super) shared_capabilities: AgentCapabilities,
    /// Whether such a server has ever gone on after an answer of Sluice's.
    pub(super) receives_answers: bool,
    pub(super) calls: BTreeMap<CallId, Box<Call>>,
    /// By token.
    pub(super) parked: HashMap<String, CallId>,
    pub(super) form_counts: FormCounts,
    pub(super) server_pool: Pool,
    pub(super) samplings: BTreeMap<SamplingId, Sampling>,
    pub(super) questions: BTreeMap<QuestionId, Question>,
    pub(super) unassigned: BTreeSet<QuestionId>,
    pub(super) actions: VecDeque<Action>,
    /// Keeps the ids of calls in rows apart from those of other servers and processes.
    pub(super) call_id_offset: u64,
    last_id: u64,
}

impl State {
    pub(crate) fn new(server: Arc<Server>, limits: Limits, front: Front, memory: Account) -> Self {
        Self {
            server,
            limits,
            front,
            memory,
            sessions: BTreeMap::new(),
            session_names: HashMap::new(),
            shared_session: None,
            is_shared_session_outdated: false,
            shared_capabilities: AgentCapabilities::default(),
            receives_answers: false,
            calls: BTreeMap::new(),
            parked: HashMap::new(),
            form_counts: FormCounts::default(),
            server_pool: Pool::default(),
            samplings: BTreeMap::new(),
            questions: BTreeMap::new(),
            unassigned: BTreeSet::new(),
            actions: VecDeque::new(),
            call_id_offset: rand::random(),
            last_id: 0,
        }
    }

    /// Call it after each event, until it gives `None`.
    pub(crate) fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// For a request that Sluice makes itself in a session. An open request has the freshest token.
    pub(crate) fn session_headers(&self, id: SessionId) -> HeaderMap {
        let Some(session) = self.sessions.get(&id) else { return HeaderMap::new() };
        let of_call =
            self.calls_of(id).next_back().map(|(_, call)| headers::of_sender(&call.request.headers));
        self.in_session(id, of_call.or_else(|| session.accepted.clone()).unwrap_or_default())
    }

    /// Adds the session's id, which the headers of `initialize` lack.
    pub(crate) fn in_session(&self, id: SessionId, mut headers: HeaderMap) -> HeaderMap {
        if let Some(name) = self.sessions.get(&id).and_then(|session| session.name.as_ref()) {
            headers.insert(SESSION, name.clone());
        }
        headers
    }

    /// A stream that reaches a session's agent now: its GET, or else that of its oldest request.
    pub(crate) fn any_stream(&self, id: SessionId) -> Option<Stream> {
        let of_call =
            || self.calls_of(id).find(|(_, call)| call.takes_messages()).map(|(id, _)| Stream::Call(id));
        self.get_stream(id).or_else(of_call)
    }

    pub(super) fn get_stream(&self, id: SessionId) -> Option<Stream> {
        (self.sessions.get(&id)?.streams > 0).then_some(Stream::Get(id))
    }

    pub(super) fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn is_child(&self) -> bool {
        matches!(self.server.endpoint, Endpoint::Command(_))
    }

    /// Oldest first.
    pub(super) fn calls_of(&self, id: SessionId) -> impl DoubleEndedIterator<Item = (CallId, &Call)> {
        let ids = self.sessions.get(&id).into_iter().flat_map(|session| &session.calls);
        ids.filter_map(|id| Some((*id, &**self.calls.get(id)?)))
    }

    pub(super) fn pool_of(&mut self, session: Option<SessionId>) -> &mut Pool {
        let own = session.and_then(|id| self.sessions.get_mut(&id)?.pool.as_mut());
        own.unwrap_or(&mut self.server_pool)
    }

    pub(super) fn find_task(&self, session: SessionId, id: &str) -> Option<&Task> {
        self.sessions.get(&session)?.tasks.get(id)
    }

    pub(super) fn find_task_mut(&mut self, session: SessionId, id: &str) -> Option<&mut Task> {
        self.sessions.get_mut(&session)?.tasks.get_mut(id)
    }
}
