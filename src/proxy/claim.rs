//! What becomes of the things that a server asks for. Every door decides here.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::call::Call;
use super::session::Session;
use crate::config::Elicitation;
use crate::mcp::Method;
use crate::sampling::{Agent, Door, Refusal, Request, Standing};

pub(super) enum Handling {
    /// It goes to the gate.
    Sample(Claim),
    /// Sluice answers with this result, and the agent never sees the request.
    Answer(String),
    Pass,
}

impl Handling {
    /// Counts the request against `owner`, or against the session's pool if nothing names a call.
    pub(super) fn of(method: Method, session: &Arc<Session>, owner: Option<&Arc<Call>>) -> Self {
        let server = session.route.server();
        match (method, &server.rules.roots) {
            (Method::CreateMessage, _) => Self::Sample(Claim::new(session, owner, server.rules.max_per_call)),
            (Method::ListRoots, Some(uris)) => {
                let roots: Vec<_> = uris.iter().map(|uri| serde_json::json!({"uri": uri})).collect();
                Self::Answer(serde_json::json!({"roots": roots}).to_string())
            }
            (Method::Elicit, _) => {
                let mut calls = session.calls.lock();
                let (number, limit) = (calls.next_number(), server.rules.max_elicitations_per_call);
                let over_limit =
                    calls.forms.take(number, owner.map(|call| call.number), limit) == Standing::OverQuota;
                if !over_limit && server.rules.elicitation == Elicitation::Pass {
                    return Self::Pass;
                }
                tracing::info!(server = %server.name, over_limit, "declined an elicitation");
                Self::Answer(r#"{"action":"decline"}"#.into())
            }
            _ => Self::Pass,
        }
    }
}

/// A sampling request's share of the quota, and its tie to the calls that it may belong to.
pub(super) struct Claim {
    session: Arc<Session>,
    owner: Option<Arc<Call>>,
    pub(super) number: u64,
    pub(super) standing: Standing,
    /// Cancelled when every call that it may belong to has ended.
    pub(super) cancel: CancellationToken,
    pub(super) traceparent: Option<String>,
    tools: Vec<String>,
}

impl Claim {
    fn new(session: &Arc<Session>, owner: Option<&Arc<Call>>, limit: u32) -> Self {
        let mut calls = session.calls.lock();
        let number = calls.next_number();
        let standing = calls.sampling.take(number, owner.map(|call| call.number), limit);
        // One that is refused anyway must say why, and not that it was cancelled.
        let cancel = owner
            .filter(|_| standing == Standing::WithinQuota)
            .map(|call| call.ended.child_token())
            .unwrap_or_default();
        let tools = match owner {
            Some(call) => {
                call.state.lock().waiting += 1;
                call.method.is_call().then(|| call.subject.clone()).into_iter().collect()
            }
            None => {
                calls.pooled.extend((standing == Standing::WithinQuota).then(|| (number, cancel.clone())));
                calls.subjects()
            }
        };
        let traceparent = owner.and_then(|call| call.traceparent());
        Self { session: session.clone(), owner: owner.cloned(), number, standing, cancel, traceparent, tools }
    }

    pub(super) fn without_call(session: &Arc<Session>) -> Self {
        let (number, cancel) = (session.calls.lock().next_number(), CancellationToken::new());
        Self {
            session: session.clone(),
            owner: None,
            number,
            standing: Standing::NoCall,
            cancel,
            traceparent: None,
            tools: Vec::new(),
        }
    }

    /// The answer as JSON. Run it on a task of its own, since the gate must not be dropped.
    pub(super) async fn redeem(
        mut self,
        door: Door,
        params: String,
        agent: &dyn Agent,
    ) -> Result<String, Refusal> {
        let route = &self.session.route;
        let (tools, traceparent) = (std::mem::take(&mut self.tools), self.traceparent.take());
        let request =
            Request { server: route.name.clone(), door, standing: self.standing, tools, params, traceparent };
        let answer = route.gate.run(request, agent, self.cancel.clone()).await?;
        Ok(serde_json::to_string(&answer).unwrap_or_default())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        match &self.owner {
            Some(call) => call.state.lock().waiting -= 1,
            None => drop(self.session.calls.lock().pooled.remove(&self.number)),
        }
    }
}
