//! The gate's steps for one recorded request, from top to bottom.

use super::assumption::Assumption;
use super::request::{Context, Halt, Replayed};
use super::server::OfServer;
use crate::config::{Rules, SCREEN_APPROVER};
use crate::domain::{Api, Door, Mode, Name, Prompt, QuotaStatus, Reason, Refusal, SamplingRules, Stage};
use crate::gate::checks;

impl Replayed {
    /// Returns the model that answers.
    pub(super) fn steps(&mut self, context: &mut Context<'_>) -> Result<Name, Halt> {
        let (row, server) = (&self.admission.row, context.server);
        if row.door == Door::Direct && server.direct.is_none() {
            return Err(Halt::NeverMade("direct"));
        }
        let (rules, event) = (server.rules_for(context.config, row), self.recorded.early_event(row).cloned());
        self.assumptions.extend(row.overridden.then_some(Assumption::SameEvents));
        self.assumptions.extend(server.rules.is_none().then_some(Assumption::UnlistedServer));
        // These two come before the quota, and a cancellation even before the mode.
        match event.as_ref().map(|event| event.reason) {
            Some(Reason::Cancelled) => self.repeat(event.clone(), Assumption::SameEvents)?,
            _ if rules.mode == Mode::Off => return Err(Refusal::off().into()),
            Some(Reason::Stopped) => self.repeat(event.clone(), Assumption::SameEvents)?,
            _ => {}
        }
        self.check_call(server)?;
        self.repeat(event, Assumption::SameEvents)?;
        if self.admission.row.count.is_some() {
            self.repeat(self.recorded.refusal.clone(), Assumption::Flood)?;
        }
        self.check_content(context, &rules)?;
        let approvers = checks::approvers(&rules)?;
        let allocation = self.admit(context)?;
        self.review(Stage::Prompt, &approvers)?;
        if self.admission.row.shape.as_ref().is_none_or(|shape| !shape.embedding) {
            self.reviewers = rules.reviewers;
        }
        self.call_model(context, &allocation)
    }

    fn check_call(&mut self, server: &OfServer) -> Result<(), Halt> {
        let (row, kind) = (&self.admission.row, self.admission.row.api.map_or_default(Api::kind));
        self.assumptions.extend(row.possible_calls.and(Some(Assumption::SharedQuota)));
        let Some((rules, number)) = server.rules.as_ref().zip(row.number_in_call) else {
            let has_background =
                row.door == Door::Direct && server.direct.as_ref().is_some_and(|direct| direct.background);
            return Ok(checks::check_call(
                self.recorded.quota(row, has_background),
                kind,
                &Rules::default(),
            )?);
        };
        let limit = rules.quota(kind);
        let checked = checks::check_call(QuotaStatus::of(number, limit), kind, rules);
        // The first request of a modern call that is over the quota ends its round, and the call.
        match checked {
            _ if row.door != Door::InputRequired => Ok(checked?),
            Err(refusal)
                if number.saturating_sub(1) == limit || row.cause.as_ref() == Some(&refusal.cause) =>
            {
                Err(refusal.into())
            }
            Err(_) => Err(Halt::NeverMade("maxPerCall")),
            Ok(()) if row.last_in_round > Some(limit) => Err(Refusal::round_over_quota().into()),
            Ok(()) => Ok(()),
        }
    }

    fn check_content(&mut self, context: &Context<'_>, rules: &SamplingRules) -> Result<(), Refusal> {
        let row = &mut self.admission.row;
        let was_unread = row.shape.is_none();
        self.assumptions.extend(was_unread.then_some(Assumption::UsualPrompt));
        context.server.typical.complete(row);
        let shape = row.shape.get_or_insert_default();
        context.hints.apply(shape, &rules.models);
        if shape.embedding && was_unread {
            shape.hinted = rules.models.iter().cloned().zip(0..).collect();
        }
        checks::check_allowed(&shape.needs, rules)?;
        self.admission.models = checks::able_models(context.config, rules, row.door, shape)?;
        // An approver's edit may have asked for another number. The screen's never does.
        let is_edited =
            row.decisions.iter().any(|decided| decided.edited && &*decided.approver != SCREEN_APPROVER);
        let requested = row.max_tokens_applied.filter(|_| is_edited).or(row.max_tokens_requested);
        let requested = if shape.embedding { 0 } else { requested.unwrap_or(Prompt::NO_LIMIT) };
        (row.mode, row.max_tokens_applied) = (rules.mode, Some(checks::capped_tokens(requested, rules)));
        (self.admission.worst, self.admission.timeout_ms) =
            (row.worst_tokens(), rules.timeout.as_millis() as u64);
        Ok(())
    }
}
