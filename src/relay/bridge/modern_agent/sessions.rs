//! Which session a modern agent's request goes to.
//!
//! A session may hold what is one agent's alone, and over HTTP the modern era has nothing by which two agents can be
//! told apart: even a connection may be shared. So there each request has its own, unless the agent names one.

use std::collections::HashMap;
use std::sync::Arc;

use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderMap, HeaderName};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::session::Session;
use crate::limits::Shortage;
use crate::mcp::translate::Client;
use crate::mcp::{Frame, fingerprint};
use crate::relay::driver::Route;
use crate::relay::state::Front;

const SESSION_NAME: HeaderName = HeaderName::from_static("sluice-session");
const IDENTIFYING: [HeaderName; 4] =
    [SESSION_NAME, AUTHORIZATION, COOKIE, HeaderName::from_static("x-api-key")];
/// The record, and the task that reads its stream.
const SESSION_BYTES: usize = 4 << 10;

pub(super) struct Sessions {
    route: Arc<Route>,
    /// Each with when it was last used.
    all: Mutex<HashMap<u64, (Arc<Session>, Instant)>>,
}

/// Stands for an agent's credentials, and the name that it has given its session.
pub(super) fn identity(headers: &HeaderMap) -> u64 {
    fingerprint(IDENTIFYING.map(|name| headers.get_all(name).iter().collect::<Vec<_>>()))
}

impl Sessions {
    pub(super) fn new(route: Arc<Route>) -> Self {
        Self { route, all: Mutex::default() }
    }

    /// A new one has yet to be opened.
    pub(super) fn find(&self, request: &Frame, headers: &HeaderMap) -> Result<Arc<Session>, Shortage> {
        let is_named = headers.get(SESSION_NAME).is_some_and(|name| !name.is_empty());
        let (client, is_for_one_request) =
            (Client::of(request), self.route.front == Front::Http && !is_named);
        // A session fixes its capabilities, and no end user may be shown another's form.
        let users = self.route.server().user.as_ref().map(|source| source.users(request, headers));
        let key = if is_for_one_request {
            rand::random()
        } else {
            fingerprint((identity(headers), &client, users))
        };
        let mut all = self.all.lock();
        let session = match all.get(&key).filter(|(session, _)| !session.ended.is_cancelled()) {
            Some((session, _)) => session.clone(),
            None => {
                let bytes = SESSION_BYTES + client.capabilities.len() + client.info.len();
                let memory =
                    self.route.accounts.memory.try_take_long_term(bytes).map_err(|_| Shortage::Memory)?;
                Session::new(self.route.clone(), client, is_for_one_request, memory).into()
            }
        };
        all.insert(key, (session.clone(), Instant::now()));
        Ok(session)
    }

    pub(super) fn expire(&self, now: Instant) {
        let is_over = |_: &u64, (session, last_used): &mut (Arc<Session>, Instant)| {
            // Each request, parked call and subscription holds one more.
            if Arc::strong_count(session) > 1 {
                *last_used = now;
                return false;
            }
            session.release();
            session.ended.is_cancelled() || now - *last_used >= self.route.limits.idle.0
        };
        self.all.lock().extract_if(is_over).for_each(|(_, (session, _))| session.end());
    }

    pub(super) fn close(&self) {
        self.all.lock().drain().for_each(|(_, (session, _))| session.end());
    }
}
