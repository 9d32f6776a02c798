//! The one path from a request to an answer or a refusal. It knows no transport.

mod admit;
mod content;
mod controls;
mod model_call;
mod peer_model;
mod review;
mod run;
mod spool;
mod user;
mod waiting;

use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub use self::controls::ControlsView;
use self::run::GateRun;
pub use self::spool::Spool;
pub use self::waiting::Waiting;
use crate::config::{Live, Rules};
use crate::domain::{Agent, Mode, Name, Outcome, Reason, Refusal, Request, Tokens, Who};
use crate::protocol::{Decision, Keeper, ModelReply, Workers};
use crate::telemetry::{Metrics, spans};

pub struct Gate {
    pub config: Live,
    pub namespace: Name,
    pub agent: Name,
    pub approvers: Workers<Decision>,
    pub models: Workers<ModelReply>,
    pub keeper: Keeper,
    pub controls: ControlsView,
    pub spool: Spool,
    pub metrics: Metrics,
    pub waiting: Waiting,
}

impl Gate {
    /// Ends by the server's `timeout`. Cancel it by the token and not by dropping it, so that the
    /// request is still recorded. The tokens are those that it was charged.
    pub async fn run(
        &self,
        mut request: Request,
        agent: &dyn Agent,
        cancel: CancellationToken,
    ) -> (Outcome, Tokens) {
        let span = spans::sampling(&mut request);
        self.pass(request, agent, cancel).instrument(span).await
    }

    async fn pass(
        &self,
        mut request: Request,
        agent: &dyn Agent,
        cancel: CancellationToken,
    ) -> (Outcome, Tokens) {
        let (config, params) = (self.config.now(), std::mem::take(&mut request.params));
        // A server that a reload has removed may still have calls open.
        let removed = Rules::default();
        let rules = config.servers.get(&request.server).map_or(&removed, |server| &server.rules);
        let mut run = GateRun::begin(self, &config, rules, &request, agent);
        let (deadline, who) = (run.deadline, run.row.who.clone());
        let ended = tokio::select! {
            biased;
            () = cancel.cancelled() => Some(Err(Refusal::new(Reason::Cancelled, "its call ended or was cancelled"))),
            refusal = self.controls.halted(&who) => Some(Err(refusal)),
            outcome = run.steps(params) => Some(outcome),
            () = tokio::time::sleep_until(deadline) => None,
        };
        let outcome = ended.unwrap_or_else(|| Err(run.timed_out()));
        run.close(outcome).await
    }

    /// An operator's override, or else the file's mode.
    pub fn mode(&self, server: &Name, rules: &Rules) -> Mode {
        self.controls.mode(&self.who(server)).filter(|_| !rules.models.is_empty()).unwrap_or(rules.mode)
    }

    pub fn who(&self, server: &Name) -> Who {
        Who { namespace: self.namespace.clone(), agent: self.agent.clone(), server: server.clone() }
    }
}
