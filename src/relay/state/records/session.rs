//! A legacy agent's session with a server, or the one that all requests without a session share.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use http::{HeaderMap, HeaderValue};
use tokio::time::Instant;

use super::pool::Pool;
use super::quota::Quota;
use super::server_requests::ServerRequests;
use super::task::Task;
use crate::limits::{Account, Exhausted, Permit};
use crate::mcp::capabilities::AgentCapabilities;
use crate::relay::state::ids::{CallId, QuestionId, SamplingId};

/// The record, the agent's headers, and the task that reads the server's stream.
const SESSION_BYTES: usize = 6 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Own,
    /// Several clients may use it at once, so an id does not tell whose request it is.
    Shared,
}

pub(crate) struct Session {
    pub(crate) scope: Scope,
    /// Its `Mcp-Session-Id`.
    pub(crate) name: Option<HeaderValue>,
    pub(crate) capabilities: AgentCapabilities,
    /// Whether the server has given a result to a modern request.
    pub(crate) speaks_modern: bool,
    /// The headers of the latest request that the server accepted.
    pub(crate) accepted: Option<HeaderMap>,
    /// How many of the agent's messages are being handled.
    pub(crate) users: u32,
    /// How many of them are a GET that is being fed.
    pub(crate) streams: u32,
    pub(crate) calls: BTreeSet<CallId>,
    pub(crate) tasks: BTreeMap<String, Task>,
    pub(crate) samplings: BTreeSet<SamplingId>,
    /// By request id.
    pub(crate) sent_questions: HashMap<String, QuestionId>,
    pub(crate) server_requests: ServerRequests,
    /// `None` if its calls are in the pool of the whole server.
    pub(crate) pool: Option<Pool>,
    pub(crate) forms: Quota,
    /// Whether the agent has sent anything since the last tick. This spares each message a look at the clock.
    pub(crate) is_active: bool,
    pub(crate) last_active: Instant,
    pub(crate) is_pinged: bool,
    pub(crate) kept_alive: Instant,
    pub(crate) memory: Permit,
}

impl Session {
    pub(crate) fn new(
        scope: Scope,
        pool: Option<Pool>,
        now: Instant,
        memory: &Account,
    ) -> Result<Self, Exhausted> {
        Ok(Self {
            memory: memory.try_take_long_term(SESSION_BYTES)?,
            scope,
            name: None,
            capabilities: AgentCapabilities::default(),
            speaks_modern: false,
            accepted: None,
            users: 0,
            streams: 0,
            calls: BTreeSet::new(),
            tasks: BTreeMap::new(),
            samplings: BTreeSet::new(),
            sent_questions: HashMap::new(),
            server_requests: ServerRequests::new(memory),
            pool,
            forms: Quota::default(),
            is_active: false,
            last_active: now,
            is_pinged: false,
            kept_alive: now,
        })
    }

    /// Whether nothing is using it, and the agent cannot come back to it: the handshake failed, a stateless
    /// server gave no id, or the server has accepted nothing under the id that the agent brought.
    pub(crate) fn is_useless(&self) -> bool {
        self.scope == Scope::Own
            && self.users == 0
            && self.calls.is_empty()
            && (self.name.is_none() || self.accepted.is_none())
    }
}
