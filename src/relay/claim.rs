//! What becomes of the things that a server asks for. Every door decides here.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::call::Call;
use super::caller::Caller;
use super::pool::Pool;
use super::route::Route;
use super::session::Session;
use crate::config::Elicitation;
use crate::domain::{Door, Outcome, QuotaStatus, Refusal, Request, Tokens};
use crate::mcp::{Era, Method};
use crate::telemetry::spans;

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
            (Method::CreateMessage, _) => Self::Sample(Claim::new(&session.route, Some(session), owner)),
            (Method::ListRoots, Some(uris)) => {
                let roots: Vec<_> = uris.iter().map(|uri| serde_json::json!({"uri": uri})).collect();
                Self::Answer(serde_json::json!({"roots": roots}).to_string())
            }
            (Method::Elicit, _) => {
                let mut calls = session.calls.lock();
                let (number, limit) =
                    (calls.pool.lock().next_number(), server.rules.max_elicitations_per_call);
                let over_limit =
                    calls.forms.take(number, owner.map(|call| call.number), limit) == QuotaStatus::Exceeded;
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
    pub(super) caller: Caller,
    pool: Arc<Mutex<Pool>>,
    pub(super) quota: QuotaStatus,
    /// Cancelled when every call that it may belong to has ended.
    pub(super) cancel: CancellationToken,
    pub(super) traceparent: Option<String>,
    tools: Vec<String>,
}

impl Claim {
    fn new(route: &Arc<Route>, session: Option<&Arc<Session>>, owner: Option<&Arc<Call>>) -> Self {
        let limit = route.server().rules.max_per_call;
        Self::with(route, session, owner, |pool, number| {
            pool.quota.take(number, owner.map(|call| call.number), limit)
        })
    }

    /// `session` is known only for a child.
    pub(super) fn direct(route: &Arc<Route>, session: Option<Arc<Session>>) -> Self {
        Self::new(route, session.as_ref(), None)
    }

    /// For a request that is a call of its own.
    pub(super) fn of_its_own(session: &Arc<Session>, call: &Arc<Call>) -> Self {
        let quota = if session.route.server().rules.max_per_call > 0 {
            QuotaStatus::Within
        } else {
            QuotaStatus::Exceeded
        };
        Self::with(&session.route, Some(session), Some(call), |_, _| quota)
    }

    pub(super) fn without_call(session: &Arc<Session>) -> Self {
        let mut claim = Self::with(&session.route, Some(session), None, |_, _| QuotaStatus::NoCall);
        claim.tools.clear();
        claim
    }

    fn with(
        route: &Arc<Route>,
        session: Option<&Arc<Session>>,
        owner: Option<&Arc<Call>>,
        take: impl FnOnce(&mut Pool, u64) -> QuotaStatus,
    ) -> Self {
        let shared = session.map_or_else(|| route.pool.clone(), |session| session.calls.lock().pool.clone());
        let mut pool = shared.lock();
        let number = pool.next_number();
        let quota = take(&mut pool, number);
        // One that is refused anyway must say why, and not that it was cancelled.
        let cancel =
            owner.filter(|_| quota == QuotaStatus::Within).map_or_default(|call| call.ended.child_token());
        let tools = match owner {
            Some(call) => {
                call.state.lock().waiting += 1;
                call.method.is_call().then(|| call.subject.clone()).into_iter().collect()
            }
            None => {
                pool.waiting.extend((quota == QuotaStatus::Within).then(|| (number, cancel.clone())));
                pool.subjects()
            }
        };
        drop(pool);
        let task =
            owner.filter(|call| call.era == Era::Legacy).and_then(|call| Some(call.task.get()?.id.clone()));
        let caller =
            Caller { route: route.clone(), session: session.cloned(), owner: owner.cloned(), task, number };
        Self {
            caller,
            pool: shared,
            quota,
            cancel,
            traceparent: owner.cloned().or_else(|| only_call(session?)).and_then(|call| call.traceparent()),
            tools,
        }
    }

    /// Run it on a task of its own, since the gate must not be dropped.
    pub(super) async fn run(mut self, door: Door, params: String) -> (Outcome, Tokens) {
        let (route, tools, traceparent) =
            (&self.caller.route, std::mem::take(&mut self.tools), self.traceparent.take());
        let request =
            Request { server: route.name.clone(), door, quota: self.quota, tools, params, traceparent };
        route.gate.run(request, &self.caller, self.cancel.clone()).await
    }

    /// As `run`, with the answer as JSON.
    pub(super) async fn redeem(self, door: Door, params: String) -> Result<String, Refusal> {
        Ok(serde_json::to_string(&self.run(door, params).await.0?).unwrap_or_default())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        match &self.caller.owner {
            Some(call) => call.state.lock().waiting -= 1,
            None => drop(self.pool.lock().waiting.remove(&self.caller.number)),
        }
    }
}

/// Most legacy servers name no call, but while only one is open there is no doubt of the trace.
fn only_call(session: &Session) -> Option<Arc<Call>> {
    let calls = spans::are_on().then(|| session.calls.lock())?;
    let mut open = calls.iter().filter(|call| call.method.is_call());
    open.next().filter(|_| open.next().is_none()).cloned()
}
