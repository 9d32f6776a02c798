//! The pipeline's steps, from top to bottom.

use std::sync::Arc;

use async_trait::async_trait;

use super::LocalPipeline;
use super::run::Run;
use crate::domain::{ModelKind, Outcome, Prompt, Reason, Refusal};
use crate::gate::checks;
use crate::gate::step_times::StepTimes;
use crate::protocol::{Caller, Finished, Pipeline, Step, Submission};

#[async_trait]
impl Pipeline for LocalPipeline {
    async fn run(&self, submission: Submission, caller: &dyn Caller) -> Finished {
        let Submission { row, repeats, rules, origins, prompt, traceparent, seen } = submission;
        let (config, times, who) = (self.config.now(), StepTimes::new(caller), row.who.clone());
        let users: Vec<_> = origins.iter().filter_map(|origin| origin.user.as_deref()).collect();
        let mut run = Run::begin(self, &config, &rules, &origins, caller, &times, row);
        (run.holder.repeats, run.traceparent, run.seen) = (repeats, traceparent, seen);
        let deadline = run.deadline;
        let ended = tokio::select! {
            biased;
            refusal = caller.cancelled() => Some(Err(refusal)),
            refusal = self.controls.halted(&who, &users) => Some(Err(refusal)),
            outcome = run.steps(prompt) => Some(outcome),
            () = tokio::time::sleep_until(deadline) => None,
        };
        let outcome = ended.unwrap_or_else(|| Err(run.timed_out()));
        run.close_request(outcome).await
    }
}

impl Run<'_> {
    /// The first refusal ends it.
    async fn steps(&mut self, mut prompt: Arc<Prompt>) -> Outcome {
        let times = self.times;
        let approvers = checks::approvers(self.rules)?;
        if !approvers.is_empty() {
            // So that nobody is asked in vain.
            let allocation = times.time(Step::Admit, self.would_admit(&prompt)).await?;
            prompt = times.time(Step::Approval, self.approve(&approvers, prompt, allocation)).await?;
        }
        let answer = self.call_model(&prompt).await?;
        // Vectors hold nothing that a reviewer could read.
        if self.rules.reviewers.is_empty() || prompt.kind() == ModelKind::Embedding {
            return Ok(answer);
        }
        times.time(Step::Review, self.review(prompt, answer)).await
    }

    fn timed_out(&self) -> Refusal {
        Refusal::new(
            Reason::Timeout,
            format!("its {:?} ran out while it waited for {}", self.rules.timeout, self.awaited),
        )
        .by("timeout")
    }
}
