//! The relay's side of the direct door: whose a token is, and which calls its requests count against.

use std::sync::Arc;

use bytes::Bytes;

use crate::config::Server;
use crate::domain::{Api, Door, ModelKind, Outcome, QuotaStatus, Refusal, Tokens};
use crate::gate::Gate;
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

    pub fn gate(&self) -> &Gate {
        &self.route.gate
    }

    pub fn accounts(&self) -> &Accounts {
        &self.route.accounts
    }

    /// What its next request will meet.
    pub fn quota(&self, kind: ModelKind) -> QuotaStatus {
        self.route.state().direct_quota(self.session, kind)
    }

    /// `params` are those of `CreateMessage`. Dropping the future cancels the request.
    pub async fn run(
        &self,
        api: Api,
        params: Result<Bytes, Refusal>,
        traceparent: Option<String>,
    ) -> (Outcome, Tokens) {
        let mut ticket = self.route.state().count_direct(self.session, api.kind());
        ticket.traceparent = traceparent.or(ticket.traceparent);
        let sampling = Sampling::new(&self.route, ticket);
        let (agent, _cancel) = (sampling.asker(), sampling.cancel.clone().drop_guard());
        sampling.spawn(agent, Door::Direct, Some(api), params).await
    }
}
