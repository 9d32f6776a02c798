//! The way from the gate back to the agent, by a call that a sampling request may belong to.

use std::sync::Arc;

use async_trait::async_trait;

use super::call::Call;
use super::inverted;
use super::legacy::in_task;
use super::output::Outbox;
use super::parked::Asked;
use super::route::Route;
use super::session::Session;
use crate::domain::{Agent, AskError, AskKind, Question, Reply};
use crate::mcp::capabilities::Abilities;
use crate::mcp::{Era, Method};

pub(super) struct Caller {
    pub(super) route: Arc<Route>,
    /// Unknown for a remote server's request to the direct door.
    pub(super) session: Option<Arc<Session>>,
    pub(super) owner: Option<Arc<Call>>,
    /// The legacy task that the request names.
    pub(super) task: Option<String>,
    pub(super) number: u64,
}

enum Carrier {
    /// A request of Sluice's own, on this stream.
    Stream(Arc<Session>, Outbox),
    /// The call is parked, or its task shows one more input.
    Call(Arc<Call>),
    Server(Arc<Session>, Arc<Call>),
}

impl Caller {
    /// The oldest call that can carry the question, but one without an envelope out before one with.
    fn carrier(&self, kind: AskKind) -> Option<Carrier> {
        let sessions =
            self.session.clone().map_or_else(|| self.route.all_sessions(), |session| vec![session]);
        let mut found = Vec::new();
        for session in &sessions {
            let might_own = |call: &&Arc<Call>| call.method.is_call() && call.number < self.number;
            let calls = match &self.owner {
                Some(owner) => vec![owner.clone()],
                None => session.calls.lock().iter().filter(might_own).cloned().collect(),
            };
            let rank = |call: &Call| (Arc::strong_count(&call.envelopes), call.number);
            found.extend(
                calls.into_iter().filter_map(|call| Some((rank(&call), carry(kind, session, call)?))),
            );
        }
        found.into_iter().min_by_key(|(rank, _)| *rank).map(|(_, carrier)| carrier)
    }
}

fn carry(kind: AskKind, session: &Arc<Session>, call: Arc<Call>) -> Option<Carrier> {
    let (is_inverted, is_task) = (call.method == Method::CreateMessage, call.task.get().is_some());
    let abilities = || {
        if call.era == Era::Modern {
            Abilities::of(&call.state.lock().as_sent)
        } else {
            *session.abilities.lock()
        }
    };
    let is_able = match kind {
        AskKind::Server => return is_inverted.then(|| Carrier::Server(session.clone(), call)),
        AskKind::Envelope => call.method == Method::CallTool && !is_task,
        AskKind::Form => abilities().forms,
        AskKind::Sampling => abilities().sampling,
    };
    if !is_able {
        return None;
    }
    if call.era == Era::Modern || kind == AskKind::Envelope {
        return (is_task || call.asks.get().is_some_and(|asks| !asks.is_closed()))
            .then_some(Carrier::Call(call));
    }
    let for_result = |task: &str| {
        session.calls.lock().find(|open| open.method == Method::TaskResult && open.subject == task)?.outbox()
    };
    let out =
        call.outbox().or_else(|| for_result(&call.task.get()?.id)).or_else(|| session.listener.outbox());
    Some(Carrier::Stream(session.clone(), out?))
}

#[async_trait]
impl Agent for Caller {
    fn can(&self, kind: AskKind) -> bool {
        self.carrier(kind).is_some()
    }

    async fn ask(&self, ask: Question) -> Result<Reply, AskError> {
        match self.carrier(ask.kind).ok_or(AskError::Unable)? {
            Carrier::Stream(session, out) => {
                session
                    .questions
                    .ask(Question { params: in_task(&ask.params, self.task.as_deref()), ..ask }, out)
                    .await
            }
            Carrier::Server(session, call) => inverted::ask_server(&session, &call, &ask.params).await,
            Carrier::Call(call) => {
                let _out = (ask.kind == AskKind::Envelope).then(|| call.envelopes.clone());
                let (asked, reply) = Asked::own(ask);
                match (call.task.get(), call.asks.get()) {
                    (Some(task), _) => task.ask(asked),
                    (None, asks) => {
                        asks.and_then(|asks| asks.unbounded_send(asked).ok()).ok_or(AskError::Unable)?
                    }
                }
                reply.await
            }
        }
    }
}
