//! What a legacy agent has said once, and a modern server must be told with each request.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::limits::{Permit, Shortage};
use crate::mcp::changes::Changes;
use crate::mcp::headers::{self, SESSION};
use crate::mcp::json::Object;
use crate::mcp::translate::Client;
use crate::mcp::{Frame, Id, LogLevel, Member};
use crate::relay::bridge::cancellations::Cancellations;
use crate::relay::driver::Route;

/// The record, and the work that feeds its GET stream.
const SESSION_BYTES: usize = 6 << 10;

pub(super) struct Session {
    pub(super) route: Arc<Route>,
    pub(super) client: Client,
    /// As JSON.
    server_capabilities: String,
    /// `None` if the server does not log.
    pub(super) log_level: Mutex<Option<LogLevel>>,
    pub(super) cancellations: Cancellations,
    /// Sluice's requests to the agent, by their ids.
    pub(super) questions: Mutex<HashMap<Id, oneshot::Sender<Frame>>>,
    pub(super) subscribed: Mutex<BTreeMap<String, Permit>>,
    /// Counts the edits of `subscribed`.
    pub(super) edits: watch::Sender<u64>,
    /// How many of them the server knows, while the agent has its GET stream open.
    pub(super) acknowledged_edits: watch::Sender<Option<u64>>,
    /// Dropping it ends that stream.
    pub(super) stream: Mutex<Option<DropGuard>>,
    pub(super) ended: CancellationToken,
    pub(super) last_used: Mutex<Instant>,
    _memory: Permit,
}

impl Session {
    pub(super) fn new(route: &Arc<Route>, client: Client, discovered: &Frame) -> Result<Self, Shortage> {
        let server_capabilities = discovered.member(Member::Capabilities).unwrap_or("{}");
        let bytes = SESSION_BYTES + client.capabilities.len() + client.info.len() + server_capabilities.len();
        let has_logs = Object::or_empty(Some(server_capabilities)).object("logging").is_some();
        Ok(Self {
            _memory: route.accounts.memory.try_take_long_term(bytes).map_err(|_| Shortage::Memory)?,
            route: route.clone(),
            client,
            server_capabilities: server_capabilities.into(),
            // A legacy server logs without being asked to, and a modern one does not.
            log_level: Mutex::new(has_logs.then_some(LogLevel::Info)),
            cancellations: Cancellations::default(),
            questions: Mutex::default(),
            subscribed: Mutex::default(),
            edits: watch::Sender::default(),
            acknowledged_edits: watch::Sender::default(),
            stream: Mutex::default(),
            ended: CancellationToken::new(),
            last_used: Mutex::new(Instant::now()),
        })
    }

    /// Those that the agent expects on its GET stream.
    pub(super) fn changes(&self) -> Changes {
        let uris = self.subscribed.lock().keys().cloned().collect();
        Changes::all(uris).offered_by(&Object::or_empty(Some(&self.server_capabilities)))
    }
}

/// The agent's headers, without those of its session and of one request.
pub(super) fn modern_headers(of_agent: &HeaderMap) -> HeaderMap {
    let mut headers = headers::of_sender(of_agent);
    headers.remove(SESSION);
    headers
}
