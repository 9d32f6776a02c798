//! What a pipeline can reach of the sidecar: the agent, the request's cancellation, and its gauge.

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::domain::{Agent, AskError, AskKind, Name, Question, Refusal, Reply};
use crate::protocol::{Caller, Step};
use crate::telemetry::{Metrics, Waiting};

pub(super) struct SidecarCaller<'a> {
    agent: &'a dyn Agent,
    pub(super) cancel: CancellationToken,
    metrics: &'a Metrics,
    server: Name,
    waiting: Mutex<Option<Waiting>>,
}

impl<'a> SidecarCaller<'a> {
    pub(super) fn new(
        agent: &'a dyn Agent,
        cancel: CancellationToken,
        metrics: &'a Metrics,
        server: Name,
    ) -> Self {
        Self { agent, cancel, metrics, server, waiting: Mutex::default() }
    }

    pub(super) fn leave_step(&self) {
        *self.waiting.lock() = None;
    }
}

#[async_trait]
impl Agent for SidecarCaller<'_> {
    fn can(&self, kind: AskKind) -> bool {
        self.agent.can(kind)
    }

    async fn ask(&self, question: Question) -> Result<Reply, AskError> {
        self.agent.ask(question).await
    }
}

#[async_trait]
impl Caller for SidecarCaller<'_> {
    fn entered(&self, step: Step) {
        *self.waiting.lock() = Some(self.metrics.waiting(&self.server, step));
    }

    async fn cancelled(&self) -> Refusal {
        self.cancel.cancelled().await;
        Refusal::cancelled()
    }
}
