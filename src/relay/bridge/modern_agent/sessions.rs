//! Which session a modern agent's request goes to.
//!
//! The modern era has nothing by which two agents can be told apart, and a session may hold what is one agent's
//! alone. So over HTTP each connection has its own, unless the agent names itself in a header.

use std::collections::HashMap;
use std::sync::Arc;

use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderMap, HeaderName};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::session::Session;
use super::subscriptions::{Identity, Subscriptions};
use crate::limits::Shortage;
use crate::mcp::translate::Client;
use crate::mcp::{Frame, fingerprint};
use crate::net::inbound::Connection;
use crate::relay::driver::Route;

const OWN_NAME: HeaderName = HeaderName::from_static("sluice-session");
const IDENTIFYING: [HeaderName; 4] = [OWN_NAME, AUTHORIZATION, COOKIE, HeaderName::from_static("x-api-key")];
/// The record, and the task that reads its stream.
const SESSION_BYTES: usize = 4 << 10;

#[derive(PartialEq, Eq, Hash)]
struct Key {
    identity: Identity,
    /// Stands for the capabilities, which a session fixes, and for the end users, so that none is shown another's form.
    variant: u64,
    connection: Option<Connection>,
}

pub(super) struct Sessions {
    route: Arc<Route>,
    /// Each with when it was last used.
    all: Mutex<HashMap<Key, (Arc<Session>, Instant)>>,
    subscriptions: Arc<Subscriptions>,
}

pub(super) fn identity(client: &Client, headers: &HeaderMap) -> Identity {
    let values = IDENTIFYING.map(|name| headers.get_all(name).iter().collect::<Vec<_>>());
    Identity(fingerprint((values, &client.info)))
}

impl Sessions {
    pub(super) fn new(route: Arc<Route>) -> Self {
        Self { route, all: Mutex::default(), subscriptions: Arc::default() }
    }

    /// A new one has yet to be opened.
    pub(super) fn find(
        &self,
        request: &Frame,
        headers: &HeaderMap,
        connection: Option<Connection>,
    ) -> Result<Arc<Session>, Shortage> {
        let (client, server) = (Client::of(request), self.route.server());
        let users = server.user.as_ref().map(|source| source.users(request, headers));
        let key = Key {
            identity: identity(&client, headers),
            variant: fingerprint((&client.capabilities, users)),
            connection: connection.filter(|_| !headers.contains_key(OWN_NAME)),
        };
        let mut all = self.all.lock();
        let session = match all.get(&key).filter(|(session, _)| !session.ended.is_cancelled()) {
            Some((session, _)) => session.clone(),
            None => {
                let bytes = SESSION_BYTES + client.capabilities.len() + client.info.len();
                let memory =
                    self.route.accounts.memory.try_take_long_term(bytes).map_err(|_| Shortage::Memory)?;
                Session::new(self.route.clone(), key.identity, client, self.subscriptions.clone(), memory)
                    .into()
            }
        };
        all.insert(key, (session.clone(), Instant::now()));
        Ok(session)
    }

    pub(super) fn expire(&self, now: Instant) {
        let is_over = |key: &Key, (session, last_used): &mut (Arc<Session>, Instant)| {
            // Each request, parked call and subscription holds one more.
            if Arc::strong_count(session) > 1 {
                *last_used = now;
                return false;
            }
            let is_disconnected = key.connection.as_ref().is_some_and(|connection| !connection.is_open());
            session.ended.is_cancelled()
                || (is_disconnected && !session.has_calls())
                || now - *last_used >= self.route.limits.idle.0
        };
        self.all.lock().extract_if(is_over).for_each(|(_, (session, _))| session.end());
    }

    pub(super) fn close(&self) {
        self.all.lock().drain().for_each(|(_, (session, _))| session.end());
    }
}
