//! The state of one request on its way through the pipeline. Each step is a method, in a file of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::Instant;

use super::LocalPipeline;
use super::attempt::{Billed, OpenAttempt};
use crate::config::Config;
use crate::domain::{Attempt, AttemptOutcome, Name, Origin, Prompt, Reason, Refusal, Row, SamplingRules};
use crate::gate::content;
use crate::gate::step_times::StepTimes;
use crate::protocol::{Allocation, Caller, Charge, Holder, Offer, StoreMark, Taken, Usage};

pub(super) struct Run<'a> {
    pub(super) pipeline: &'a LocalPipeline,
    pub(super) config: &'a Config,
    pub(super) rules: &'a SamplingRules,
    pub(super) origins: &'a [Origin],
    pub(super) caller: &'a dyn Caller,
    pub(super) times: &'a StepTimes<'a>,
    pub(super) traceparent: Option<String>,
    pub(super) seen: Option<StoreMark>,
    pub(super) holder: Holder,
    pub(super) deadline: Instant,
    /// What the request now waits for, should the deadline pass.
    pub(super) awaited: String,
    /// Filled in as the steps go, so that it is true wherever they end.
    pub(super) row: Row,
    pub(super) attempts: u32,
    pub(super) attempt: Option<OpenAttempt>,
    /// What the last attempt that has ended used.
    pub(super) charge: Option<Charge>,
    started: Instant,
    /// The time that the request had taken before this run.
    earlier_ms: u64,
    /// Whether the keeper may hold a reservation for it, which only its own row can end.
    pub(super) may_be_reserved: AtomicBool,
    pub(super) has_asked_user: bool,
    /// Those that a person may have seen.
    pub(super) reviews: Vec<Taken>,
}

impl<'a> Run<'a> {
    pub(super) fn begin(
        pipeline: &'a LocalPipeline,
        config: &'a Config,
        rules: &'a SamplingRules,
        origins: &'a [Origin],
        caller: &'a dyn Caller,
        times: &'a StepTimes<'a>,
        row: Row,
    ) -> Self {
        let started = Instant::now();
        Self {
            pipeline,
            config,
            rules,
            origins,
            caller,
            times,
            traceparent: None,
            seen: None,
            holder: Holder { repeats: 0, nonce: rand::random() },
            deadline: started + rules.timeout.saturating_sub(Duration::from_millis(row.duration_ms)),
            awaited: String::new(),
            attempts: 0,
            attempt: None,
            charge: None,
            started,
            earlier_ms: row.duration_ms,
            row,
            may_be_reserved: AtomicBool::new(false),
            has_asked_user: false,
            reviews: Vec::new(),
        }
    }

    pub(super) fn elapsed_ms(&self) -> u64 {
        self.earlier_ms + self.started.elapsed().as_millis() as u64
    }

    pub(super) fn may_be_reserved(&self) -> bool {
        self.may_be_reserved.load(Ordering::Relaxed)
    }

    /// Whether it may have reached a model or a person.
    pub(super) fn needs_own_row(&self) -> bool {
        self.may_be_reserved() || self.has_asked_user || self.reviews.iter().any(Taken::is_set)
    }

    /// Holds an approver's edit to the rules.
    pub(super) fn accept(&mut self, mut prompt: Prompt, original: &Prompt) -> Result<Arc<Prompt>, Refusal> {
        let embedding = &original.parameters.embedding;
        if prompt.kind() != original.kind()
            || (embedding.is_some() && prompt.messages.len() != original.messages.len())
        {
            return Err(Refusal::new(Reason::Invalid, "it no longer asks for one embedding of each text"));
        }
        // Vectors of another model would not mix with those that the server has.
        if let Some((edited, asked)) = prompt.parameters.embedding.as_mut().zip(embedding.as_ref()) {
            (edited.model, edited.dimensions) = (asked.model.clone(), asked.dimensions);
        }
        let prompt = content::check(prompt, self.rules)?;
        self.row.max_tokens_applied = Some(prompt.max_tokens);
        Ok(Arc::new(prompt))
    }

    pub(super) fn offer(&self, to: &Name, prompt: Arc<Prompt>, model: &Name) -> Offer {
        let mut offer = Offer::new(to.clone(), self.row.who.clone(), model.clone(), prompt, self.deadline);
        offer.job.tool = self.row.tool.clone().unwrap_or_default();
        offer.job.user.clone_from(&self.row.user);
        offer.traceparent.clone_from(&self.traceparent);
        offer
    }

    /// Ends the attempt, if there is one. The keeper hears of it with the next request.
    pub(super) fn account(&mut self, billed: Billed) {
        let Some(OpenAttempt { allocation: Allocation { model, price, max_cost, .. }, worst, taken }) =
            self.attempt.take()
        else {
            return;
        };
        // Within the time that the reservation was priced for.
        let time = self.row.time + Duration::from_millis(self.elapsed_ms());
        let cost_of = |tokens| price.as_ref()?.of(tokens, time).or(max_cost);
        let spent = match billed {
            Billed::Nothing => None,
            Billed::For(usage) if usage == Usage::default() => Some((worst, max_cost, true)),
            Billed::For(usage) => Some((usage.or(worst), cost_of(usage.or(worst)), !usage.is_exact())),
            Billed::About(tokens) => Some((tokens, cost_of(tokens), true)),
        };
        let attempt = Attempt { unsent: !taken.is_set(), ..Attempt::new(model, AttemptOutcome::Abandoned) };
        let attempt = match spent.filter(|_| taken.is_set()) {
            Some((tokens, cost, estimated)) => attempt.billed(tokens, cost, estimated),
            None => attempt,
        };
        self.charge = Some(Charge { attempt: self.attempts, used: attempt.amount() });
        self.row.add_attempt(attempt);
    }
}
