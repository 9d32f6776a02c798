//! One request on its way through the gate.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::{Gate, content};
use crate::config::{Config, Rules};
use crate::mcp::{build, meta};
use crate::sampling::{
    Agent, Ending, Mode, Name, Offer, Outcome, Prompt, Reason, Refusal, Request, Row, Standing, Who,
};

/// A peer chooses the tool's name, so its length in rows and jobs is bounded.
const MAX_TOOL_LENGTH: usize = 256;

pub(super) struct Passage<'a> {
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
    started: Instant,
}

impl<'a> Passage<'a> {
    /// The gate, top to bottom. The first refusal ends it.
    pub(super) async fn steps(&mut self) -> Outcome {
        let (metrics, server) = (&self.gate.metrics, &self.request.server);
        self.check_mode()?;
        self.check_call()?;
        let mut prompt = self.check_content()?;
        let _place = self.gate.waiting.enter(server, self.config.limits.waiting)?;
        let model = self.choose_model()?;
        if self.row.mode == Mode::Approve {
            prompt = metrics.stage(server, "approval", self.approve(prompt, &model)).await?;
        }
        let answer = metrics.stage(server, "model", self.call_model(&prompt, &model)).await?;
        if self.rules.reviewers.is_empty() {
            return Ok(answer);
        }
        metrics.stage(server, "review", self.review(prompt, answer, &model)).await
    }

    pub(super) fn begin(
        gate: &'a Gate,
        config: &'a Config,
        rules: &'a Rules,
        request: &'a Request,
        agent: &'a dyn Agent,
    ) -> Self {
        let row = Row {
            id: build::token(),
            time: Timestamp::now(),
            who: Who {
                namespace: gate.namespace.clone(),
                agent: gate.agent.clone(),
                server: request.server.clone(),
            },
            tool: request.tools.first().map(|tool| tool.chars().take(MAX_TOOL_LENGTH).collect()),
            door: request.door,
            mode: rules.mode,
            outcome: Ending::Refused,
            reason: None,
            messages: None,
            max_tokens_requested: None,
            max_tokens_applied: None,
            model: None,
            input_tokens: None,
            output_tokens: None,
            decisions: Vec::new(),
            duration_ms: 0,
            trace_id: request.traceparent.as_deref().and_then(meta::trace_id).map(String::from),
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
            started,
        }
    }

    fn check_mode(&self) -> Result<(), Refusal> {
        match self.row.mode {
            Mode::Off => Err(Refusal::new(Reason::Off, "sampling is off for this server")),
            Mode::Auto | Mode::Approve => Ok(()),
        }
    }

    fn check_call(&self) -> Result<(), Refusal> {
        match self.request.standing {
            Standing::WithinQuota => Ok(()),
            Standing::NoCall => Err(Refusal::new(Reason::NoCall, "no call to this server is open")),
            Standing::OverQuota => {
                let cause = format!(
                    "the call has used its quota of {} requests (maxPerCall)",
                    self.rules.max_per_call
                );
                Err(Refusal::new(Reason::Quota, cause))
            }
        }
    }

    fn check_content(&mut self) -> Result<Arc<Prompt>, Refusal> {
        let prompt = content::read(&self.request.params)?;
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

    fn choose_model(&self) -> Result<Name, Refusal> {
        self.rules
            .models
            .first()
            .cloned()
            .ok_or_else(|| Refusal::new(Reason::NoWorker, "this server has no model"))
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

    pub(super) fn close(mut self, outcome: Outcome) -> Outcome {
        let (took, refusal, row) = (self.started.elapsed(), outcome.as_ref().err(), &mut self.row);
        row.outcome = if refusal.is_some() { Ending::Refused } else { Ending::Answered };
        row.reason = refusal.map(|refusal| refusal.reason);
        row.duration_ms = took.as_millis() as u64;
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
            duration_ms = row.duration_ms,
            trace_id = row.trace_id,
            "sampling request"
        );
        outcome
    }
}
