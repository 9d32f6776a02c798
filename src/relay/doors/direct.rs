//! The relay's side of the direct door: whose a token is, and which calls its requests count against.

use std::sync::Arc;

use bytes::Bytes;

use crate::config::{Limits, Server};
use crate::domain::{Door, Outcome, Tokens};
use crate::limits::Accounts;
use crate::relay::driver::{Route, Sampling};
use crate::relay::state::SessionId;

/// A server that has shown one of its tokens.
pub struct DirectCaller {
    route: Arc<Route>,
    /// Known only for a child.
    session: Option<SessionId>,
}

impl DirectCaller {
    pub(crate) fn with_token(route: Arc<Route>, token: &str) -> Option<Self> {
        route.direct_token_holder(token).map(|session| Self { route, session })
    }

    pub fn server(&self) -> Arc<Server> {
        self.route.server()
    }

    pub fn limits(&self) -> &Limits {
        &self.route.limits
    }

    pub fn accounts(&self) -> &Accounts {
        &self.route.accounts
    }

    /// Whether its next request will be refused whatever the params are.
    pub fn is_refused_unread(&self) -> bool {
        let quota = self.route.state().pooled_quota(self.session);
        self.route.gate.refuses_unread(&self.route.name, &self.server().rules, quota)
    }

    /// `params` are those of `CreateMessage`. Dropping the future cancels the request.
    pub async fn complete(&self, params: Bytes, traceparent: Option<String>) -> (Outcome, Tokens) {
        let mut ticket = self.route.state().count_sampling(self.session, None);
        ticket.traceparent = traceparent.or(ticket.traceparent);
        let sampling = Sampling::new(&self.route, ticket);
        let (agent, _cancel) = (sampling.asker(), sampling.cancel.clone().drop_guard());
        sampling.spawn(agent, Door::Direct, params).await
    }
}
