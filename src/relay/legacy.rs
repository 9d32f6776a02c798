//! The door for a legacy server's own requests.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use futures::future::BoxFuture;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::call::Call;
use super::claim::Handling;
use super::from_server::Via;
use super::session::{Scope, Session};
use crate::domain::Door;
use crate::mcp::json::{self, Object};
use crate::mcp::{Frame, Id, Member, Method, build, meta};

const REMEMBERED_IDS: usize = 1024;
/// A response may be sent twice, and a server that never gets it may wait for ever.
const REPLY_ATTEMPTS: usize = 3;
/// The gate gets to count or refuse such a request before the next is read, or they would pile up.
const LARGE_BYTES: usize = 16 << 10;

/// The sampling requests of a session, so that one that is replayed is answered once.
#[derive(Default)]
pub(super) struct Served(Mutex<Ids>);

#[derive(Default)]
struct Ids {
    running: HashMap<Id, CancellationToken>,
    done: VecDeque<Id>,
}

impl Served {
    /// Says whether this cancels a request that the agent never saw.
    pub(super) fn cancel(&self, session: &Session, notification: &Frame) -> bool {
        let Some(id) = notification.member(Member::RequestId).map(Id::new) else { return false };
        let running = self.finish(&id).inspect(CancellationToken::cancel);
        running.is_some() || (session.scope == Scope::Own && self.0.lock().done.contains(&id))
    }

    fn is_repeat(&self, id: &Id, may_be_replayed: bool) -> bool {
        let ids = self.0.lock();
        ids.running.contains_key(id) || (may_be_replayed && ids.done.contains(id))
    }

    fn finish(&self, id: &Id) -> Option<CancellationToken> {
        let mut ids = self.0.lock();
        let running = ids.running.remove(id)?;
        if ids.done.len() == REMEMBERED_IDS {
            ids.done.pop_front();
        }
        ids.done.push_back(id.clone());
        Some(running)
    }
}

/// Says whether Sluice answers this request, which the agent then never sees.
pub(super) async fn take(session: &Arc<Session>, request: &Frame, via: Via<'_>) -> bool {
    let (id, task) = (request.id(), meta::related_task(request).map(String::from));
    // Without a session, each stream counts its ids from the start.
    let ids_are_unique = session.scope == Scope::Own || session.route.is_hosted();
    let is_sampling = request.method() == Method::CreateMessage;
    if is_sampling && ids_are_unique && session.served.is_repeat(&id, via.replays || task.is_some()) {
        return true;
    }
    // The agent has no session yet in which to answer it.
    if request.method() == Method::Ping && session.scope == Scope::Own && session.id.get().is_none() {
        reply_now(session, build::result(request.raw_id(), "{}")).await;
        return true;
    }
    let own_trace = meta::traceparent(request, &HeaderMap::new());
    let owner = owner(session, via.call, task.as_deref(), own_trace.as_deref());
    let mut claim = match Handling::of(request.method(), session, owner.as_ref()) {
        Handling::Pass => return false,
        Handling::Answer(result) => {
            reply_now(session, build::result(request.raw_id(), &in_task(&result, task.as_deref()))).await;
            return true;
        }
        Handling::Sample(claim) => claim,
    };
    claim.traceparent = own_trace.or(claim.traceparent.take());
    if ids_are_unique {
        session.served.0.lock().running.insert(id.clone(), claim.cancel.clone());
    }
    claim.caller.task = task.or(claim.caller.task.take());
    // Not the frame, which would keep the prompt for as long as even a refusal takes.
    let (raw_id, params) = (request.raw_id().to_owned(), request.body().unwrap_or("null").to_owned());
    let (task, served_by) = (claim.caller.task.clone(), session.clone());
    let respond = async move {
        let door = if task.is_some() { Door::Task } else { Door::Request };
        let outcome = claim.redeem(door, params).await;
        let is_withdrawn = ids_are_unique && served_by.served.finish(&id).is_none();
        (!is_withdrawn).then(|| match outcome {
            Ok(answer) => build::result(&raw_id, &in_task(&answer, task.as_deref())),
            Err(refusal) => build::error_object(&raw_id, &refusal.error()),
        })
    };
    spawn_reply(session, via.call.cloned(), Box::pin(respond)).await;
    if request.bytes().len() > LARGE_BYTES {
        tokio::task::yield_now().await;
    }
    true
}

pub(super) async fn reply_now(session: &Arc<Session>, response: Frame) {
    spawn_reply(session, None, Box::pin(std::future::ready(Some(response)))).await;
}

/// Waits only while the server has too many requests unanswered, which slows that server alone.
async fn spawn_reply(
    session: &Arc<Session>,
    call: Option<Arc<Call>>,
    response: BoxFuture<'static, Option<Frame>>,
) {
    let place = session.route.replies.clone().acquire_owned().await;
    let session = session.clone();
    session.route.tasks.clone().spawn(async move {
        let _place = place;
        let Some(response) = response.await else { return };
        let headers = session.headers(call.as_ref());
        let upstream = session.upstream();
        for _ in 0..REPLY_ATTEMPTS {
            let sent = session.ended.run_until_cancelled(session.route.accepted(upstream.send(&response, &headers)));
            match sent.await {
                Some(Err(_)) => continue,
                Some(Ok(reply)) if !reply.head.status.is_success() => {
                    tracing::warn!(server = %session.route.name, status = %reply.head.status, "the server did not accept a response");
                }
                _ => {}
            }
            return;
        }
    });
}

/// The call whose stream, task or trace carried a request.
fn owner(
    session: &Session,
    carrier: Option<&Arc<Call>>,
    task: Option<&str>,
    traceparent: Option<&str>,
) -> Option<Arc<Call>> {
    let calls = session.calls.lock();
    if let Some(carrier) = carrier {
        let of_task = (carrier.method == Method::TaskResult).then(|| calls.task(&carrier.subject)).flatten();
        return of_task.or_else(|| Some(carrier.clone()));
    }
    task.and_then(|task| calls.task(task)).or_else(|| {
        let trace_id = meta::trace_id(traceparent?)?;
        let mut in_trace = calls.iter().filter(|call| call.trace_id.as_deref() == Some(trace_id));
        in_trace.next().filter(|_| in_trace.next().is_none()).cloned()
    })
}

/// Every message of a legacy task must name it.
pub(super) fn in_task(object: &str, task: Option<&str>) -> String {
    let meta =
        task.map(|id| json::object([(meta::RELATED_TASK, json::object([("taskId", json::quote(id))]))]));
    meta.map_or_else(|| object.into(), |meta| Object::or_empty(Some(object)).with(&[("_meta", Some(&meta))]))
}
