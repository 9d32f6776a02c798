//! The way into the gate, and its steps from top to bottom.

use std::sync::Arc;

use bytes::Bytes;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::run::GateRun;
use super::{Gate, content};
use crate::config::Rules;
use crate::domain::{Agent, Mode, Name, Outcome, Prompt, QuotaStatus, Reason, Refusal, Request, Tokens};
use crate::limits::{Account, Permit, Shortage};
use crate::telemetry::spans;

/// What a request holds while it waits, besides its prompt.
const REQUEST_BYTES: usize = 16 << 10;

impl Gate {
    /// Ends by the server's `timeout`. Cancel it by the token and not by dropping it, so that the
    /// request is still recorded. The tokens are those that it was charged.
    pub async fn run(
        &self,
        mut request: Request,
        agent: &dyn Agent,
        memory: &Account,
        cancel: CancellationToken,
    ) -> (Outcome, Tokens) {
        let span = spans::sampling(&mut request);
        self.run_in_span(request, agent, memory, cancel).instrument(span).await
    }

    /// Whether a request would be refused whatever it holds, so that a door need not read it.
    pub fn refuses_unread(&self, server: &Name, rules: &Rules, quota: QuotaStatus) -> bool {
        quota != QuotaStatus::Within
            || self.mode(server, rules) == Mode::Off
            || self.controls.stop(&self.who(server)).is_some()
    }

    async fn run_in_span(
        &self,
        mut request: Request,
        agent: &dyn Agent,
        memory: &Account,
        cancel: CancellationToken,
    ) -> (Outcome, Tokens) {
        let (config, params) = (self.config.now(), std::mem::take(&mut request.params));
        // A server that a reload has removed may still have calls open.
        let removed = Rules::default();
        let rules = config.servers.get(&request.server).map_or(&removed, |server| &server.rules);
        let mut run = GateRun::begin(self, &config, rules, &request, agent, memory);
        let (deadline, who) = (run.deadline, run.row.who.clone());
        let ended = tokio::select! {
            biased;
            () = cancel.cancelled() => Some(Err(Refusal::new(Reason::Cancelled, "its call ended or was cancelled"))),
            refusal = self.controls.halted(&who) => Some(Err(refusal)),
            outcome = run.steps(params) => Some(outcome),
            () = tokio::time::sleep_until(deadline) => None,
        };
        let outcome = ended.unwrap_or_else(|| Err(run.timed_out()));
        run.close_request(outcome).await
    }
}

impl GateRun<'_> {
    /// The gate, top to bottom. The first refusal ends it, and frees `params` before its row is stored.
    async fn steps(&mut self, params: Bytes) -> Outcome {
        let (metrics, server) = (&self.gate.metrics, &self.request.server);
        self.check_mode()?;
        self.check_call()?;
        let _memory = self.take_memory(&params)?;
        let _waiting = self.gate.waiting.enter(server, params.len(), &self.config.limits)?;
        let mut prompt = self.check_content(params)?;
        if self.row.mode == Mode::Approve {
            // An operator can override the mode of a server that has none.
            if self.rules.approvers.is_empty() {
                return Err(Refusal::new(
                    Reason::NoApprover,
                    "it needs approval, and this server has no approvers",
                ));
            }
            // So that nobody is asked in vain.
            let allocation = metrics.stage(server, "admit", self.would_admit(&prompt)).await?;
            prompt = metrics.stage(server, "approval", self.approve(prompt, allocation)).await?;
        }
        let answer = self.call_model(&prompt).await?;
        if self.rules.reviewers.is_empty() {
            return Ok(answer);
        }
        metrics.stage(server, "review", self.review(prompt, answer)).await
    }

    fn check_mode(&self) -> Result<(), Refusal> {
        match self.row.mode {
            Mode::Off => Err(Refusal::off()),
            Mode::Auto | Mode::Approve => self.gate.controls.stop(&self.row.who).map_or(Ok(()), Err),
        }
    }

    fn check_call(&self) -> Result<(), Refusal> {
        match self.request.quota {
            QuotaStatus::Within => Ok(()),
            QuotaStatus::NoCall => Err(Refusal::new(Reason::NoCall, "no call to this server is open")),
            QuotaStatus::Exceeded => {
                let cause = format!(
                    "the call has used its quota of {} requests (maxPerCall)",
                    self.rules.max_per_call
                );
                Err(Refusal::new(Reason::Quota, cause))
            }
        }
    }

    fn take_memory(&self, params: &[u8]) -> Result<Permit, Refusal> {
        let tools: usize = self.request.tools.iter().map(|tool| size_of_val(tool) + tool.len()).sum();
        let permit = self.memory.try_take_long_term(REQUEST_BYTES + tools + content::cost(params)?);
        permit.map_err(|_| Refusal::new(Reason::Overloaded, Shortage::Memory.to_string()))
    }

    fn check_content(&mut self, params: Bytes) -> Result<Arc<Prompt>, Refusal> {
        let prompt = content::read(&params)?;
        self.row.messages = Some(prompt.messages.len());
        self.row.max_tokens_requested = Some(prompt.max_tokens);
        self.accept(prompt)
    }

    fn timed_out(&self) -> Refusal {
        Refusal::new(
            Reason::Timeout,
            format!("its {:?} ran out while it waited for {}", self.rules.timeout, self.awaited),
        )
    }
}
