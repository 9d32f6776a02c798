//! The pipeline's side of `admit`.

use std::sync::atomic::Ordering;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep};

use super::attempt::Attempt;
use super::run::Run;
use crate::domain::{ModelPreferences, Name, Prompt, Reason, Refusal, Row, Tokens};
use crate::limits::KeeperRetry;
use crate::limits::backoff::{doubling, jitter};
use crate::protocol::{Admission, Admitted, Allocation, KeeperFault, Taken};

/// Between the admissions of a request that waits for room in a budget.
const BUDGET_POLL: ExponentialBuilder = doubling(Duration::from_millis(5), Duration::from_millis(250));
/// A peer writes hints and names tools, and they must fit in a message to the keeper.
const MAX_HINTS: usize = 32;
const MAX_HINT_BYTES: usize = 256;
const MAX_TOOL_BYTES: usize = 64 << 10;

impl Run<'_> {
    /// What would be granted now, with nothing reserved. `None` if it would have to wait.
    pub(super) async fn dry_run(
        &mut self,
        prompt: &Prompt,
        models: &[Name],
    ) -> Result<Option<Allocation>, Refusal> {
        self.awaited = "the keeper".into();
        match self.ask_keeper(prompt, prompt.worst_tokens(), models, 0).await? {
            Admitted::Granted(allocation) => Ok(Some(allocation)),
            Admitted::Wait(_) => Ok(None),
            Admitted::Refused(refusal) => Err(refusal),
        }
    }

    /// Reserves the worst case with one of `models`. Set `taken` once a worker may have started.
    pub(super) async fn admit(
        &mut self,
        prompt: &Prompt,
        models: &[Name],
        taken: Taken,
    ) -> Result<Name, Refusal> {
        (self.attempts, self.awaited) = (self.attempts + 1, "the keeper".into());
        let (mut delays, mut permit) = (BUDGET_POLL.build(), None);
        let worst = prompt.worst_tokens();
        loop {
            match self.ask_keeper(prompt, worst, models, self.attempts).await? {
                Admitted::Granted(allocation) => {
                    let model = allocation.model.clone();
                    self.row.model = Some(model.clone());
                    self.attempt = Some(Attempt { allocation, worst, taken });
                    return Ok(model);
                }
                Admitted::Refused(refusal) => return Err(refusal),
                Admitted::Wait(budget) => self.awaited = format!("room in budget `{budget}`"),
            }
            if permit.is_none() {
                permit = Some(self.pipeline.budget_queues.0.acquire(self.row.who.clone(), 1).await);
            }
            sleep(jitter(delays.next().unwrap_or_default())).await;
        }
    }

    async fn ask_keeper(
        &self,
        prompt: &Prompt,
        worst: Tokens,
        models: &[Name],
        attempt: u32,
    ) -> Result<Admitted, Refusal> {
        if self.tools.iter().map(String::len).sum::<usize>() > MAX_TOOL_BYTES {
            return Err(Refusal::new(
                Reason::TooLarge,
                "the names of the calls that it may belong to are over 64 KiB",
            ));
        }
        let ask = || async {
            let admission = Admission {
                row: Row { duration_ms: self.elapsed_ms(), ..self.row.clone() },
                holder: self.holder,
                seen: self.seen.clone(),
                attempt,
                previous: self.charge,
                models: models.to_vec(),
                preferences: prompt.model_preferences.as_ref().map(bounded),
                tools: self.tools.to_vec(),
                prompt_bytes: prompt.bytes(),
                worst,
                timeout_ms: self.deadline.saturating_duration_since(Instant::now()).as_millis() as u64,
            };
            let was_reserved = self.may_be_reserved.fetch_or(attempt > 0, Ordering::Relaxed);
            let admitted = self.pipeline.keeper.admit(admission).await;
            if !matches!(
                admitted,
                Ok(Admitted::Granted(_)) | Err(KeeperFault::Silent | KeeperFault::Store(_))
            ) {
                self.may_be_reserved.store(was_reserved, Ordering::Relaxed);
            }
            admitted
        };
        let retry =
            if self.config.nats.is_some() { KeeperRetry::ADMISSION } else { KeeperRetry::EMBEDDED_ADMISSION };
        Ok(retry.run(ask).await?)
    }
}

fn bounded(preferences: &ModelPreferences) -> ModelPreferences {
    let hints = preferences
        .hints
        .iter()
        .flatten()
        .filter(|hint| hint.name.as_ref().is_some_and(|name| name.len() <= MAX_HINT_BYTES));
    ModelPreferences { hints: Some(hints.take(MAX_HINTS).cloned().collect()), ..*preferences }
}
