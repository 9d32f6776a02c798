//! The state of one request on its way through the gate. Each step is a method, in a file of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::time::Instant;

use super::attempt::{Attempt, Billed};
use super::{Gate, content};
use crate::config::{Config, Rules};
use crate::domain::{Agent, Amount, Name, Prompt, Refusal, Request, Row};
use crate::limits::Account;
use crate::mcp::meta;
use crate::protocol::{Allocation, Charge, Offer, Taken, Usage};

/// A peer chooses the tool's name, so its length in rows and jobs is bounded.
const MAX_TOOL_LENGTH: usize = 256;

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
    pub(super) started: Instant,
    pub(super) memory: &'a Account,
    /// Whether the keeper may hold a reservation for it, which only its own row can end.
    pub(super) may_be_reserved: AtomicBool,
    pub(super) has_asked_user: bool,
    /// Those that a person may have seen.
    pub(super) reviews: Vec<Taken>,
}

impl<'a> GateRun<'a> {
    pub(super) fn begin(
        gate: &'a Gate,
        config: &'a Config,
        rules: &'a Rules,
        request: &'a Request,
        agent: &'a dyn Agent,
        memory: &'a Account,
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
            memory,
            may_be_reserved: AtomicBool::new(false),
            has_asked_user: false,
            reviews: Vec::new(),
        }
    }

    /// Whether it may have reached a model or a person.
    pub(super) fn needs_own_row(&self) -> bool {
        self.may_be_reserved.load(Ordering::Relaxed)
            || self.has_asked_user
            || self.reviews.iter().any(Taken::is_set)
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

    /// Ends the attempt, if there is one. The keeper hears of it with the next request.
    pub(super) fn account(&mut self, billed: Billed) {
        let Some(Attempt { allocation: Allocation { model, price, max_cost }, worst, taken }) =
            self.attempt.take()
        else {
            return;
        };
        let cost_of = |tokens| price.map(|price| price.of(tokens));
        let spent = match billed {
            Billed::Nothing => None,
            Billed::For(usage) if usage == Usage::default() => Some((worst, max_cost, true)),
            Billed::For(usage) => Some((usage.or(worst), cost_of(usage.or(worst)), !usage.is_exact())),
            Billed::About(tokens) => Some((tokens, cost_of(tokens), true)),
        };
        let used = match spent {
            _ if !taken.is_set() => Amount::default(),
            None => Amount::of_one_call(0, 0, None),
            Some((tokens, cost, estimated)) => {
                self.row.charge(&model, tokens.input, tokens.output, cost, estimated);
                self.gate.metrics.spend(&self.request.server, &model, tokens, cost);
                Amount::of_one_call(tokens.input, tokens.output, cost)
            }
        };
        self.charge = Some(Charge { attempt: self.attempts, used });
    }
}
