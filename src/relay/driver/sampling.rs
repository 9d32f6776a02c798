//! A sampling request on its way through the gate, and the gate's way back to the agent.

use std::mem::DropGuard;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::route::Route;
use crate::domain::{
    Agent, Api, AskError, AskKind, Door, Outcome, Question, QuotaStatus, Refusal, Reply, Request, Tokens,
};
use crate::relay::output::Output;
use crate::relay::state::{Asked, SamplingId, State, Ticket};

/// The request counts as waiting until this is dropped.
pub(crate) struct Sampling {
    asker: Asker,
    pub(crate) ticket: Ticket,
    /// Cancelled when every call that the request may belong to has ended.
    pub(crate) cancel: CancellationToken,
}

/// Asks the agent on behalf of one sampling request.
#[derive(Clone)]
pub(crate) struct Asker {
    route: Arc<Route>,
    sampling: SamplingId,
}

impl Sampling {
    pub(crate) fn new(route: &Arc<Route>, ticket: Ticket) -> Self {
        let (cancel, mut state) = (CancellationToken::new(), route.state());
        if state.is_sampling(ticket.id) {
            state.handles().samplings.insert(ticket.id, cancel.clone());
        } else if ticket.quota == QuotaStatus::Within {
            cancel.cancel();
        }
        Self { asker: Asker { route: route.clone(), sampling: ticket.id }, ticket, cancel }
    }

    pub(crate) fn asker(&self) -> Asker {
        self.asker.clone()
    }

    /// The future must not be dropped, or the request would not be recorded. Cancel it by the token.
    pub(crate) async fn run(self, door: Door, params: Result<Bytes, Refusal>) -> Outcome {
        let agent = self.asker();
        self.run_with(agent, door, None, params).await.0
    }

    /// As `run`, but on a task of its own, so that the future may be dropped.
    pub(crate) async fn spawn(
        self,
        agent: impl Agent + 'static,
        door: Door,
        api: Option<Api>,
        params: Result<Bytes, Refusal>,
    ) -> (Outcome, Tokens) {
        let ended = self.asker.route.tasks.clone().spawn(self.run_with(agent, door, api, params)).await;
        ended.unwrap_or_else(|_| (Err(Refusal::internal()), Tokens::default()))
    }

    async fn run_with(
        mut self,
        agent: impl Agent,
        door: Door,
        api: Option<Api>,
        params: Result<Bytes, Refusal>,
    ) -> (Outcome, Tokens) {
        let (route, ticket) = (&self.asker.route, &mut self.ticket);
        let (origins, traceparent) = (std::mem::take(&mut ticket.origins), ticket.traceparent.take());
        let request = Request {
            server: route.name.clone(),
            door,
            api,
            quota: ticket.quota,
            call: ticket.place.take(),
            origins,
            params,
            traceparent,
        };
        let (outcome, tokens) =
            route.gate.run(request, &agent, &route.accounts.memory, self.cancel.clone()).await;
        (outcome.inspect_err(|refusal| route.state().note_refusal(ticket, refusal)), tokens)
    }
}

impl Drop for Sampling {
    fn drop(&mut self) {
        self.asker.route.state().end_sampling(self.ticket.id);
    }
}

#[async_trait]
impl Agent for Asker {
    fn can(&self, kind: AskKind) -> bool {
        self.route.state().can_ask(self.sampling, kind)
    }

    async fn ask(&self, Question { kind, params }: Question) -> Result<Reply, AskError> {
        await_answer(&self.route, |state| state.ask(self.sampling, kind, params)).await
    }
}

/// The one way to wait for the agent, whatever shows it the question. `event` asks it, at once. Dropping the
/// future withdraws it.
pub(crate) fn await_answer<'a, Event: FnOnce(&mut State) -> Asked>(
    route: &'a Route,
    event: Event,
) -> impl Future<Output = Result<Reply, AskError>> + use<'a, Event> {
    let ((sender, answer), mut state) = (oneshot::channel(), route.state());
    let Asked { id, request } = event(&mut state);
    state.handles().questions.insert(id, sender);
    let request = request.map(|(stream, request)| (state.outbox(stream), request));
    drop(state);
    let withdraw = DropGuard::new(id, |id| route.state().withdraw_question(id));
    async move {
        let _withdraw = withdraw;
        if let Some((out, request)) = request {
            out.ok_or(AskError::Unable)?.send(Output::Event(request.into())).await.ok_or(AskError::Unable)?;
        }
        answer.await.unwrap_or(Err(AskError::Abandoned))
    }
}
