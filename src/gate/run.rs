//! One request on its way through the gate.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::admit::{Attempt, Billed, STORE_PATIENCE};
use super::{Gate, content};
use crate::config::{Config, Rules};
use crate::domain::{Agent, Mode, Name, Outcome, Prompt, QuotaStatus, Reason, Refusal, Request, Row, Tokens};
use crate::mcp::meta;
use crate::protocol::{Charge, Closing, KeeperFault, Offer, Usage};

/// A peer chooses the tool's name, so its length in rows and jobs is bounded.
const MAX_TOOL_LENGTH: usize = 256;
/// How long after its deadline a request may wait for its row. One that closes later than that was
/// frozen, and may count as lost already.
const LATE: Duration = Duration::from_secs(1);

pub(super) struct GateRun<'a> {
    pub(super) gate: &'a Gate,
    pub(super) config: &'a Config,
    pub(super) rules: &'a Rules,
    pub(super) request: &'a Request,
    pub(super) agent: &'a dyn Agent,
    pub(super) deadline: Instant,
    /// What the request now waits for, should the deadline pass.
    pub(super) awaited: String,
    /// Filled in as the steps go, so that it is true wherever they end.
    pub(super) row: Row,
    pub(super) attempts: u32,
    pub(super) attempt: Option<Attempt>,
    /// What the last attempt that has ended used.
    pub(super) charge: Option<Charge>,
    started: Instant,
}

impl<'a> GateRun<'a> {
    /// The gate, top to bottom. The first refusal ends it, and frees `params` before its row is stored.
    pub(super) async fn steps(&mut self, params: String) -> Outcome {
        let (metrics, server) = (&self.gate.metrics, &self.request.server);
        self.check_mode()?;
        self.check_call()?;
        let (bytes, mut prompt) = (params.len(), self.check_content(params)?);
        let _waiting = self.gate.waiting.enter(server, bytes, &self.config.limits)?;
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

    pub(super) fn begin(
        gate: &'a Gate,
        config: &'a Config,
        rules: &'a Rules,
        request: &'a Request,
        agent: &'a dyn Agent,
    ) -> Self {
        let row = Row {
            tool: request.tools.first().map(|tool| tool.chars().take(MAX_TOOL_LENGTH).collect()),
            trace_id: request.traceparent.as_deref().and_then(meta::trace_id).map(String::from),
            ..Row::new(gate.who(&request.server), request.door, gate.mode(&request.server, rules))
        };
        let started = Instant::now();
        Self {
            gate,
            config,
            rules,
            request,
            agent,
            deadline: started + rules.timeout,
            awaited: String::new(),
            row,
            attempts: 0,
            attempt: None,
            charge: None,
            started,
        }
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

    fn check_content(&mut self, params: String) -> Result<Arc<Prompt>, Refusal> {
        let prompt = content::read(&params)?;
        self.row.messages = Some(prompt.messages.len());
        self.row.max_tokens_requested = Some(prompt.max_tokens);
        self.accept(prompt)
    }

    /// Holds a prompt, the server's or an approver's edit of it, to the rules.
    pub(super) fn accept(&mut self, prompt: Prompt) -> Result<Arc<Prompt>, Refusal> {
        let prompt = content::check(prompt, self.rules)?;
        self.row.max_tokens_applied = Some(prompt.max_tokens);
        Ok(Arc::new(prompt))
    }

    pub(super) fn offer(&self, to: &Name, prompt: Arc<Prompt>, model: &Name) -> Offer {
        let mut offer = Offer::new(to.clone(), self.row.who.clone(), model.clone(), prompt, self.deadline);
        offer.job.tool = self.row.tool.clone().unwrap_or_default();
        offer.traceparent.clone_from(&self.request.traceparent);
        offer
    }

    pub(super) fn timed_out(&self) -> Refusal {
        Refusal::new(
            Reason::Timeout,
            format!("its {:?} ran out while it waited for {}", self.rules.timeout, self.awaited),
        )
    }

    /// Settles the request and stores its row. No answer is released before that.
    pub(super) async fn close(mut self, mut outcome: Outcome) -> (Outcome, Tokens) {
        self.account(Billed::For(Usage::default()));
        self.row.end(outcome.as_ref().err().map(|refusal| refusal.reason));
        self.row.duration_ms = self.started.elapsed().as_millis() as u64;
        let spool = &self.gate.spool;
        let stored = spool.add(Closing {
            row: self.row.clone(),
            last: self.charge,
            again: Instant::now() > self.deadline + LATE,
        });
        // A refusal waits too, which paces a server that floods, but not for a keeper that is gone.
        let stored = async {
            tokio::select! {
                stored = stored => stored.is_ok(),
                () = spool.failing(), if outcome.is_err() => false,
            }
        };
        let stored = timeout_at((Instant::now() + STORE_PATIENCE).min(self.deadline + LATE), stored);
        let is_stored = self.gate.metrics.stage(&self.request.server, "close", stored).await == Ok(true);
        if outcome.is_ok() && !is_stored {
            let refusal = Refusal::from(spool.fault().unwrap_or(KeeperFault::Silent));
            spool.mark_refused(&self.row.id, refusal.reason);
            self.row.end(Some(refusal.reason));
            outcome = Err(refusal);
        }
        self.report(outcome.as_ref().err());
        let (input, output) = (self.row.input_tokens.unwrap_or(0), self.row.output_tokens.unwrap_or(0));
        (outcome, Tokens { input, output, ..Tokens::default() })
    }

    fn report(&self, refusal: Option<&Refusal>) {
        let (row, took) = (&self.row, self.started.elapsed());
        self.gate.metrics.count(row, took);
        tracing::info!(
            id = row.id,
            server = %row.who.server,
            tool = row.tool,
            outcome = %row.outcome,
            reason = row.reason.map(<&str>::from),
            cause = refusal.map(|refusal| &refusal.cause),
            model = row.model.as_deref(),
            input_tokens = row.input_tokens,
            output_tokens = row.output_tokens,
            cost_usd = row.cost_usd.map(f64::from),
            duration_ms = row.duration_ms,
            trace_id = row.trace_id,
            "sampling request"
        );
    }
}
