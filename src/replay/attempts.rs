//! A request's model calls, and the review of its answer.

use super::assumption::Assumption;
use super::request::{Context, Halt, Replayed};
use crate::domain::{Attempt, AttemptOutcome, Name, Reason, Refusal, Stage, Tokens, Usd};
use crate::protocol::Allocation;

impl Replayed {
    /// After it was suspended.
    pub(super) fn resume(&mut self, context: &mut Context<'_>) -> Result<Name, Halt> {
        let allocation = self.admit(context)?;
        self.call_model(context, &allocation)
    }

    pub(super) fn call_model(
        &mut self,
        context: &mut Context<'_>,
        allocation: &Allocation,
    ) -> Result<Name, Halt> {
        let attempt = self.attempt(context, allocation);
        context.keeper.settle(attempt.amount());
        self.cost = self.cost + attempt.cost_usd.unwrap_or_default();
        match attempt.outcome {
            AttemptOutcome::Answered => {
                return self.review_answer().map(|()| attempt.model).map_err(Halt::from);
            }
            AttemptOutcome::Failed => {
                self.admission.models.retain(|other| *other != attempt.model);
                let reason = if attempt.unsent { Reason::NoWorker } else { Reason::ModelError };
                let failure = Refusal::new(reason, "").by(format!("models.{}", attempt.model));
                let first = self.first_failure.get_or_insert(failure).clone();
                self.repeat(self.admission.models.is_empty().then_some(first), Assumption::SameEvents)?;
            }
            _ if self.recorded.has_more_attempts() || attempt.next_admission_time.is_some() => {}
            _ => self.repeat(self.recorded.refusal.clone(), Assumption::SameEvents)?,
        }
        self.assumptions.push(Assumption::SameEvents);
        self.time = attempt.next_admission_time.unwrap_or(self.time);
        Err(Halt::Suspended)
    }

    fn review_answer(&mut self) -> Result<(), Refusal> {
        if self.recorded.answer.is_some()
            && !self.recorded.ended_in_review(&self.admission.row, Stage::Answer)
        {
            self.repeat(self.recorded.refusal.clone(), Assumption::SameEvents)?;
        }
        let reviewers = std::mem::take(&mut self.reviewers);
        self.review(Stage::Answer, &reviewers)
    }

    /// As the model did, at today's price and within today's cap.
    fn attempt(&mut self, context: &Context<'_>, Allocation { model, max_cost, .. }: &Allocation) -> Attempt {
        let worst = self.admission.worst;
        let attempt = self.recorded.take_attempt(model).unwrap_or_else(|| {
            self.assumptions.push(Assumption::UsualAnswer);
            let tokens = self.recorded.answer.unwrap_or_else(|| context.server.typical.tokens(worst));
            Attempt { tokens: Some(tokens), ..Attempt::new(model.clone(), AttemptOutcome::Answered) }
        });
        let Some(recorded) = attempt.tokens else { return attempt };
        if attempt.estimated && recorded == self.recorded.worst && !self.recorded.is_format_1 {
            return attempt.billed(worst, *max_cost, true);
        }
        // A provider may count a little past the cap, which is no reason for a change.
        let is_cut = recorded.output > worst.output && worst.output != self.recorded.worst.output;
        if is_cut {
            self.assumptions.push(Assumption::ShorterAnswer);
        } else if (1..=recorded.output).contains(&self.recorded.worst.output)
            && worst.output > self.recorded.worst.output
        {
            self.assumptions.push(Assumption::LongerAnswer);
        }
        let tokens = Tokens { output: if is_cut { worst.output } else { recorded.output }, ..recorded };
        let priced = context.keeper.cost(model, tokens, self.time).or(*max_cost);
        // A row of format 1 lacks its cached tokens, and rounding alone is no change.
        let is_same = |cost: &Usd| {
            self.recorded.is_format_1 && !is_cut
                || priced.is_some_and(|priced| priced.0.abs_diff(cost.0) <= 1)
        };
        let cost = attempt.cost_usd.filter(is_same).or(priced);
        attempt.billed(tokens, cost, false)
    }
}
