//! The gate's steps for one recorded request, from top to bottom.

use std::time::Duration;

use super::assumption::Assumption;
use super::order::admission_time;
use super::recorded::Recorded;
use super::typical::Typical;
use crate::config::{Config, Rules};
use crate::domain::{
    Allow, Api, Attempt, AttemptOutcome, Door, Mode, Name, QuotaStatus, Reason, Refusal, Row, SamplingRules,
    Stage, Tokens, Usd,
};
use crate::gate::checks;
use crate::keeper::Simulation;
use crate::protocol::{Admission, Allocation, Holder};

pub(super) struct Replayed<'a> {
    config: &'a Config,
    keeper: &'a mut Simulation,
    typical: &'a Typical,
    recorded: Recorded,
    /// Its row is the recorded one, but for the mode and the cap.
    pub(super) admission: Admission,
    pub(super) has_fallen_back: bool,
    pub(super) cost: Usd,
    pub(super) assumptions: Vec<Assumption>,
}

impl<'a> Replayed<'a> {
    pub(super) fn new(
        config: &'a Config,
        keeper: &'a mut Simulation,
        typical: &'a Typical,
        row: Row,
        recorded: Recorded,
    ) -> Self {
        let assumptions = Vec::from_iter(recorded.is_format_1.then_some(Assumption::OldRow));
        let admission = Admission {
            origins: row.origins(),
            row,
            holder: Holder::default(),
            seen: None,
            attempt: 1,
            previous: None,
            models: Vec::new(),
            worst: Tokens::default(),
            timeout_ms: 0,
        };
        Self {
            config,
            keeper,
            typical,
            recorded,
            admission,
            has_fallen_back: false,
            cost: Usd::default(),
            assumptions,
        }
    }

    /// Returns the model that answers. `listed` is `None` if the file does not list the server.
    pub(super) fn steps(&mut self, listed: Option<&Rules>) -> Result<Name, Refusal> {
        let rules = self.rules(listed);
        let event = self.recorded.early_event(&self.admission.row).cloned();
        let approval_refusal =
            |asked: &[Name]| self.recorded.review_refusal(&self.admission.row, Stage::Prompt, asked).cloned();
        let approvers = checks::approvers(&rules).map(|asked| (approval_refusal(&asked), asked));
        // These two come before the quota, and a cancellation even before the mode.
        match event.as_ref().map(|event| event.reason) {
            Some(Reason::Cancelled) => self.repeat(event.clone(), Assumption::SameEvents)?,
            _ if rules.mode == Mode::Off => return Err(Refusal::off()),
            Some(Reason::Stopped) => self.repeat(event.clone(), Assumption::SameEvents)?,
            _ => {}
        }
        self.check_call(listed)?;
        self.repeat(event, Assumption::SameEvents)?;
        self.check_content(&rules)?;
        let (denial, approvers) = approvers?;
        let allocation = self.admit()?;
        self.review(denial, Stage::Prompt, &approvers)?;
        if self.admission.row.count.is_some() {
            self.repeat(self.recorded.refusal.clone(), Assumption::Flood)?;
        }
        let model = self.call_model(allocation)?;
        let row = &self.admission.row;
        if self.recorded.answer.is_some() && !self.recorded.ended_in_review(row, Stage::Answer) {
            self.repeat(self.recorded.refusal.clone(), Assumption::SameEvents)?;
        }
        let row = &self.admission.row;
        if row.shape.as_ref().is_none_or(|shape| !shape.embedding) {
            let denial = self.recorded.review_refusal(row, Stage::Answer, &rules.reviewers).cloned();
            self.review(denial, Stage::Answer, &rules.reviewers)?;
        }
        Ok(model)
    }

    fn rules(&mut self, listed: Option<&Rules>) -> SamplingRules {
        let row = &self.admission.row;
        let overridden = row.overridden.then_some(row.mode);
        self.assumptions.extend(overridden.and(Some(Assumption::SameEvents)));
        if let Some(rules) = listed {
            return rules.for_request(rules.mode_in_force(overridden));
        }
        self.assumptions.push(Assumption::UnlistedServer);
        let asked_of = |stage| {
            row.decisions
                .iter()
                .filter(|decided| decided.stage == stage)
                .map(|decided| decided.approver.clone())
                .collect::<Vec<_>>()
        };
        let (mut approvers, mut models) = (asked_of(Stage::Prompt), Vec::new());
        approvers.extend(approvers.is_empty().then(|| Name::nearest("unknown")));
        models.extend(row.all_attempts().iter().map(|attempt| attempt.model.clone()));
        models.extend(self.config.models.keys().filter(|_| row.model.is_none()).cloned());
        let asked = SamplingRules {
            mode: row.mode,
            max_tokens: row.max_tokens_applied.and_then(|tokens| tokens.try_into().ok()).unwrap_or(u32::MAX),
            timeout: Duration::from_mins(5),
            models,
            approvers,
            reviewers: asked_of(Stage::Answer),
            allow: if row.setting.as_deref() == Some("allow") {
                Vec::new()
            } else {
                vec![Allow::Tools, Allow::Images, Allow::Audio]
            },
            is_screened: false,
        };
        self.config.bound(&row.who, asked, overridden)
    }

    fn check_call(&mut self, listed: Option<&Rules>) -> Result<(), Refusal> {
        let row = &self.admission.row;
        let kind = row.api.map_or_default(Api::kind);
        let has_background = row.door == Door::Direct
            && self.config.servers.get(&row.who.server).is_none_or(|server| server.has_background());
        let quota = match listed.zip(row.number_in_call) {
            Some((rules, number)) => QuotaStatus::of(number, rules.quota(kind)),
            None => self.recorded.quota(row, has_background || row.call.is_some()),
        };
        self.assumptions.extend(row.possible_calls.and(Some(Assumption::SharedQuota)));
        match listed {
            Some(rules) => checks::check_call(quota, kind, rules),
            None => checks::check_call(quota, kind, &Rules::default()),
        }
    }

    fn check_content(&mut self, rules: &SamplingRules) -> Result<(), Refusal> {
        let row = &mut self.admission.row;
        let was_unread = row.shape.is_none();
        self.assumptions.extend(was_unread.then_some(Assumption::UsualPrompt));
        self.typical.complete(row);
        let shape = row.shape.get_or_insert_default();
        if shape.embedding && was_unread {
            shape.hinted = rules.models.iter().cloned().zip(0..).collect();
        }
        checks::check_allowed(&shape.needs, rules)?;
        self.admission.models = checks::able_models(self.config, rules, row.door, shape)?;
        let requested = if shape.embedding { 0 } else { row.max_tokens_requested.unwrap_or(0) };
        // An approver's edit may have asked for another number.
        let edited = row.max_tokens_applied.filter(|_| row.decisions.iter().any(|decided| decided.edited));
        (row.mode, row.max_tokens_applied) =
            (rules.mode, Some(checks::capped_tokens(edited.unwrap_or(requested), rules)));
        (self.admission.worst, self.admission.timeout_ms) =
            (row.worst_tokens(), rules.timeout.as_millis() as u64);
        Ok(())
    }

    fn admit(&mut self) -> Result<Allocation, Refusal> {
        let allocation = self.keeper.admit(&self.admission, admission_time(&self.admission.row))?;
        self.has_fallen_back |= !allocation.skipped.is_empty();
        Ok(allocation)
    }

    fn review(&mut self, denial: Option<Refusal>, stage: Stage, asked: &[Name]) -> Result<(), Refusal> {
        self.repeat(denial, Assumption::SameDecision)?;
        let decisions = &self.admission.row.decisions;
        for name in asked {
            let was_asked =
                decisions.iter().any(|decided| decided.stage == stage && decided.approver == *name);
            self.assumptions.push(if was_asked { Assumption::SameDecision } else { Assumption::NewApprover });
        }
        Ok(())
    }

    fn call_model(&mut self, mut allocation: Allocation) -> Result<Name, Refusal> {
        let mut first_failure = None;
        loop {
            let attempt = self.attempt(&allocation);
            self.keeper.settle(attempt.amount());
            self.cost = self.cost + attempt.cost_usd.unwrap_or_default();
            match attempt.outcome {
                AttemptOutcome::Answered => return Ok(attempt.model),
                AttemptOutcome::Failed => {
                    self.assumptions.push(Assumption::SameEvents);
                    self.admission.models.retain(|other| *other != attempt.model);
                    let reason = if attempt.unsent { Reason::NoWorker } else { Reason::ModelError };
                    let first = first_failure
                        .get_or_insert(Refusal::new(reason, "").by(format!("models.{}", attempt.model)));
                    if self.admission.models.is_empty() {
                        return Err(first.clone());
                    }
                }
                _ if self.recorded.has_more_attempts() => self.assumptions.push(Assumption::SameEvents),
                _ => self.repeat(self.recorded.refusal.clone(), Assumption::SameEvents)?,
            }
            allocation = self.admit().map_err(|refusal| refusal.after(first_failure.as_ref()))?;
        }
    }

    /// As the model did, at today's price and within today's cap.
    fn attempt(&mut self, Allocation { model, max_cost, .. }: &Allocation) -> Attempt {
        let worst = self.admission.worst;
        let attempt = self.recorded.take_attempt(model).unwrap_or_else(|| {
            self.assumptions.push(Assumption::UsualAnswer);
            let tokens = self.recorded.answer.unwrap_or_else(|| self.typical.tokens(worst));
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
        let priced = self.keeper.cost(model, tokens, admission_time(&self.admission.row)).or(*max_cost);
        // A row of format 1 lacks its cached tokens, and rounding alone is no change.
        let is_same = |cost: &Usd| {
            self.recorded.is_format_1 && !is_cut
                || priced.is_some_and(|priced| priced.0.abs_diff(cost.0) <= 1)
        };
        let cost = attempt.cost_usd.filter(is_same).or(priced);
        attempt.billed(tokens, cost, false)
    }

    /// Ends the request as it ended before, if `refusal` is given.
    fn repeat(&mut self, refusal: Option<Refusal>, assumption: Assumption) -> Result<(), Refusal> {
        refusal.map_or(Ok(()), Err).inspect_err(|_| self.assumptions.push(assumption))
    }
}
