//! The way into the keeper's pipeline from the broker. Whoever has a sidecar's credential can write
//! anything in a submission but who it is from, so the inline rules are applied again, by the keeper's file.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::allowance::{self, Allowances, MAX_SERVERS};
use super::{LocalPipeline, checks, content, reported};
use crate::domain::{Name, QuotaStatus, Reason, Refusal, Row, SamplingRules};
use crate::limits::KeyedSemaphore;
use crate::mcp::meta;
use crate::protocol::{Caller, Finished, Pipeline, Recording, Submission};

/// Where the keeper's file sets no `timeout`.
const MAX_TIMEOUT: Duration = Duration::from_hours(24 * 30);
/// Models, approvers and reviewers together.
const MAX_NAMES: usize = 256;

pub struct Untrusted {
    pipeline: LocalPipeline,
    allowances: Allowances,
    /// By agent and request id. Two runs of one request could each release an answer, under one row.
    running: KeyedSemaphore<(Name, Name, String)>,
}

#[async_trait]
impl Pipeline for Untrusted {
    async fn run(&self, submission: Submission, caller: &dyn Caller) -> Finished {
        let mut row =
            Row { time: self.pipeline.controls.checked_time(), ..reported::description(&submission.row) };
        let key = (row.who.namespace.clone(), row.who.agent.clone(), row.id.clone());
        let _turn = tokio::select! {
            biased;
            turn = self.running.acquire(key, 1) => turn,
            refusal = caller.cancelled() => return Finished::refused(row, refusal),
        };
        let submission = match self.check(submission, &mut row) {
            Ok(submission) => submission,
            Err(refusal) => return Finished::refused(row, refusal),
        };
        let cost = allowance::cost(&row);
        if !self.allowances.try_take(&row.who, cost) {
            let cause = "too many of its agent's requests have been refused lately";
            return Finished::refused(row, Refusal::new(Reason::Overloaded, cause));
        }
        let finished = self.pipeline.run(submission, caller).await;
        if finished.recording == Recording::LeftToSidecar || finished.row.input_tokens.is_some() {
            self.allowances.give_back(&row.who, cost);
        }
        finished
    }
}

impl Untrusted {
    pub fn new(pipeline: LocalPipeline, allowances: Allowances) -> Self {
        Self { pipeline, allowances, running: KeyedSemaphore::new(1) }
    }

    fn check(&self, submission: Submission, row: &mut Row) -> Result<Submission, Refusal> {
        let Submission { rules: asked, origins, prompt, traceparent, repeats, seen, .. } = submission;
        if asked.models.len() + asked.approvers.len() + asked.reviewers.len() > MAX_NAMES {
            let cause = format!("its server has over {MAX_NAMES} models, approvers and reviewers");
            return Err(Refusal::new(Reason::TooLarge, cause));
        }
        row.set_origins(&origins);
        let rules = self.rules_for(row, asked)?;
        if !self.pipeline.config.now().servers.contains_key(&row.who.server)
            && !self.allowances.note_server(&row.who)
        {
            let cause =
                format!("its agent has named over {MAX_SERVERS} servers that the keeper's file does not");
            return Err(Refusal::new(Reason::Overloaded, cause));
        }
        // The sidecar counts, but its file may have no `agents`.
        if let Some((own, number)) =
            self.pipeline.config.now().agents_own_rules(&row.who).zip(row.number_in_call)
        {
            checks::check_call(QuotaStatus::of(number, own.quota(prompt.kind())), prompt.kind(), &own)?;
        }
        let prompt = content::check(Arc::unwrap_or_clone(prompt), &rules)?;

        // The row says what policy was asked about and what the model got, at the keeper's time.
        row.duration_ms = row.duration_ms.min(rules.timeout.as_millis() as u64);
        row.time -= Duration::from_millis(row.duration_ms);
        row.messages = Some(prompt.messages.len());
        row.max_tokens_applied = Some(prompt.max_tokens);
        let traceparent = traceparent.filter(|text| meta::trace_id(text).is_some());
        Ok(Submission { row: row.clone(), repeats, rules, origins, prompt: prompt.into(), traceparent, seen })
    }

    fn rules_for(&self, row: &mut Row, asked: SamplingRules) -> Result<SamplingRules, Refusal> {
        let (controls, had_models) = (&self.pipeline.controls, !asked.models.is_empty());
        let asked = SamplingRules { timeout: asked.timeout.min(MAX_TIMEOUT), ..asked };
        let (asked_mode, overridden) = (asked.mode, controls.mode(&row.who));
        let rules = self.pipeline.config.now().bound(&row.who, asked, overridden);
        (row.mode, row.overridden) = (rules.mode, overridden == Some(rules.mode));
        controls.check(row).map_err(|refusal| match refusal.reason {
            Reason::Off if asked_mode != rules.mode => {
                Refusal { cause: "sampling is off for this server at the keeper".into(), ..refusal }
            }
            _ => refusal,
        })?;
        if had_models && rules.models.is_empty() {
            return Err(Refusal::new(
                Reason::Policy,
                "the keeper's file gives this server none of its models",
            )
            .by("models"));
        }
        Ok(rules)
    }
}
