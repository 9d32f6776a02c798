//! What a row says of the things that no file decides.

use super::typical::answer_tokens;
use crate::domain::{
    Allow, Attempt, AttemptOutcome, Mode, Name, PromptShape, QuotaStatus, Reason, Refusal, Row, Stage,
    Tokens, Verdict,
};

pub(super) struct Recorded {
    /// Those that are yet to be replayed.
    attempts: Vec<Attempt>,
    /// That of the attempt that gave the answer.
    pub(super) answer: Option<Tokens>,
    pub(super) worst: Tokens,
    pub(super) refusal: Option<Refusal>,
    /// Whether the request never came as far as a model.
    was_stopped_early: bool,
    pub(super) is_format_1: bool,
}

impl Recorded {
    /// A row of format 1 is given the shape that follows from its other fields.
    pub(super) fn of(row: &mut Row) -> Self {
        let is_format_1 = row.shape.is_none() && row.cause.is_none();
        if is_format_1 && (row.input_tokens.is_some() || row.reason == Some(Reason::Tools)) {
            // The least that it can have reserved, so that what did fit still does.
            let tokens = row.input_tokens.unwrap_or(0);
            let needs = Vec::from_iter((row.reason == Some(Reason::Tools)).then_some(Allow::Tools));
            let hinted = row.model.iter().map(|model| (model.clone(), 0)).collect();
            row.shape = Some(PromptShape {
                bytes: tokens,
                worst_tokens: tokens,
                needs,
                hinted,
                ..PromptShape::default()
            });
        }
        let (answer, mut attempts) = (answer_tokens(row), row.all_attempts().into_owned());
        attempts.retain(|attempt| attempt.outcome != AttemptOutcome::Skipped);
        let refusal = row.reason.map(|reason| Refusal {
            setting: row.setting.as_deref().map(Into::into),
            ..Refusal::new(reason, "")
        });
        Self {
            was_stopped_early: attempts.is_empty(),
            attempts,
            answer,
            worst: row.worst_tokens(),
            refusal,
            is_format_1,
        }
    }

    /// For a row that has no number in its call, or whose server the file does not list.
    pub(super) fn quota(&self, row: &Row, has_background: bool) -> QuotaStatus {
        let had_no_call = row.reason == Some(Reason::NoCall) || row.call.is_none() && !self.is_format_1;
        match row.reason {
            Some(Reason::Quota) => QuotaStatus::Exceeded,
            _ if had_no_call && !has_background => QuotaStatus::NoCall,
            _ => QuotaStatus::Within,
        }
    }

    /// A refusal before any model that no rule of a file gave, such as a stop's or a fault's.
    pub(super) fn early_event(&self, row: &Row) -> Option<&Refusal> {
        let refusal = self.refusal.as_ref().filter(|_| self.was_stopped_early)?;
        let is_by_rule = match refusal.reason {
            Reason::Off | Reason::NoCall | Reason::Quota | Reason::Policy | Reason::Budget => true,
            Reason::Tools if self.is_format_1 => true,
            Reason::Tools | Reason::Content | Reason::Invalid | Reason::NoWorker | Reason::Cancelled => {
                refusal.setting.is_some()
            }
            _ => self.ended_in_review(row, Stage::Prompt),
        };
        (!is_by_rule).then_some(refusal)
    }

    /// The refusal that a review gave, if whoever was in its way would be asked again.
    pub(super) fn review_refusal(&self, row: &Row, stage: Stage, asked: &[Name]) -> Option<&Refusal> {
        let decisions = || row.decisions.iter().filter(|decided| decided.stage == stage);
        let mut objections = decisions().filter(|decided| decided.verdict != Verdict::Allow).peekable();
        let stands = match objections.peek() {
            Some(_) => objections.any(|decided| asked.contains(&decided.approver)),
            None => asked.iter().any(|name| decisions().all(|decided| decided.approver != *name)),
        };
        self.refusal.as_ref().filter(|_| stands && self.ended_in_review(row, stage))
    }

    pub(super) fn ended_in_review(&self, row: &Row, stage: Stage) -> bool {
        let Some(Refusal { reason, setting, .. }) = &self.refusal else { return false };
        match stage {
            Stage::Prompt => {
                self.was_stopped_early
                    && (matches!(
                        (reason, row.mode),
                        (Reason::Denied | Reason::NoApprover, _) | (Reason::Timeout, Mode::Approve)
                    ) || setting.as_deref() == Some("approvers"))
            }
            Stage::Answer => {
                self.answer.is_some()
                    && matches!(reason, Reason::AnswerDenied | Reason::NoApprover | Reason::Timeout)
            }
        }
    }

    pub(super) fn take_attempt(&mut self, model: &Name) -> Option<Attempt> {
        let index = self.attempts.iter().position(|attempt| attempt.model == *model)?;
        Some(self.attempts.remove(index))
    }

    pub(super) fn has_more_attempts(&self) -> bool {
        !self.attempts.is_empty()
    }
}
