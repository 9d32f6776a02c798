//! What the door needs of a server that has shown its token.

use std::sync::Arc;

use bytes::Bytes;

use crate::config::Server;
use crate::domain::{Api, ModelKind, Outcome, QuotaStatus, Refusal, Tokens};
use crate::gate::Gate;
use crate::limits::Accounts;
use crate::relay::{DirectCaller, Relay};

pub trait Callers: Send + Sync {
    type Caller: Caller;

    fn with_token(&self, token: &str) -> Option<Self::Caller>;
}

pub trait Caller: Send + Sync {
    fn server(&self) -> Arc<Server>;

    fn gate(&self) -> &Gate;

    fn accounts(&self) -> &Accounts;

    /// What its next request will meet.
    fn quota(&self, kind: ModelKind) -> QuotaStatus;

    /// `params` are those of `CreateMessage`. Dropping the future cancels the request.
    fn run(
        &self,
        api: Api,
        params: Result<Bytes, Refusal>,
        traceparent: Option<String>,
    ) -> impl Future<Output = (Outcome, Tokens)> + Send;
}

impl Callers for Relay {
    type Caller = DirectCaller;

    fn with_token(&self, token: &str) -> Option<DirectCaller> {
        self.direct_caller(token)
    }
}

impl Caller for DirectCaller {
    fn server(&self) -> Arc<Server> {
        self.server()
    }

    fn gate(&self) -> &Gate {
        self.gate()
    }

    fn accounts(&self) -> &Accounts {
        self.accounts()
    }

    fn quota(&self, kind: ModelKind) -> QuotaStatus {
        self.quota(kind)
    }

    async fn run(
        &self,
        api: Api,
        params: Result<Bytes, Refusal>,
        traceparent: Option<String>,
    ) -> (Outcome, Tokens) {
        self.run(api, params, traceparent).await
    }
}
