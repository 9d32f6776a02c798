//! The pipeline's side of `admit`.

use std::sync::atomic::Ordering;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep};

use super::attempt::OpenAttempt;
use super::run::Run;
use crate::domain::{Name, Origin, Reason, Refusal, Row};
use crate::limits::KeeperRetry;
use crate::limits::backoff::{doubling, jitter};
use crate::protocol::{Admission, Admitted, Allocation, KeeperFault, Taken};

/// Between the admissions of a request that waits for room in a budget.
const BUDGET_POLL: ExponentialBuilder = doubling(Duration::from_millis(5), Duration::from_millis(250));
/// A peer names tools, and they wait in the keeper's queue.
const MAX_TOOL_BYTES: usize = 64 << 10;

impl Run<'_> {
    /// What would be granted now, with nothing reserved. `None` if it would have to wait.
    pub(super) async fn dry_run(&mut self, models: &[Name]) -> Result<Option<Allocation>, Refusal> {
        self.awaited = "the keeper".into();
        match self.ask_keeper(models, 0).await? {
            Admitted::Granted(allocation) => Ok(Some(allocation)),
            Admitted::Wait(_) => Ok(None),
            Admitted::Refused(refusal) => Err(refusal),
        }
    }

    /// Reserves the worst case with one of `models`. Set `taken` once a worker may have started.
    pub(super) async fn admit(&mut self, models: &[Name], taken: Taken) -> Result<Name, Refusal> {
        (self.attempts, self.awaited) = (self.attempts + 1, "the keeper".into());
        let (mut delays, mut permit) = (BUDGET_POLL.build(), None);
        loop {
            match self.ask_keeper(models, self.attempts).await? {
                Admitted::Granted(mut allocation) => {
                    allocation.skipped.drain(..).for_each(|skipped| self.row.add_attempt(skipped));
                    let model = allocation.model.clone();
                    self.attempt = Some(OpenAttempt { allocation, worst: self.row.worst_tokens(), taken });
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

    async fn ask_keeper(&mut self, models: &[Name], attempt: u32) -> Result<Admitted, Refusal> {
        check_origins(self.origins)?;
        let ask = || async {
            let admission = Admission {
                row: Row { duration_ms: self.elapsed_ms(), ..self.row.clone() },
                holder: self.holder,
                seen: self.seen.clone(),
                attempt,
                previous: self.charge,
                models: models.to_vec(),
                origins: self.origins.to_vec(),
                worst: self.row.worst_tokens(),
                timeout_ms: self.deadline.saturating_duration_since(Instant::now()).as_millis() as u64,
            };
            let was_reserved = self.may_be_reserved.fetch_or(attempt > 0, Ordering::Relaxed);
            let admitted = self.pipeline.keeper.admit(admission).await;
            if !matches!(
                admitted,
                Ok((Admitted::Granted(_), _)) | Err(KeeperFault::Silent | KeeperFault::Store(_))
            ) {
                self.may_be_reserved.store(was_reserved, Ordering::Relaxed);
            }
            admitted
        };
        let retry =
            if self.config.nats.is_some() { KeeperRetry::ADMISSION } else { KeeperRetry::EMBEDDED_ADMISSION };
        let (admitted, time) = retry.run(ask).await?;
        match self.row.attempts.last_mut() {
            Some(last) => last.next_admission_time = Some(time),
            None => self.row.admission_time = Some(time),
        }
        Ok(admitted)
    }
}

fn check_origins(origins: &[Origin]) -> Result<(), Refusal> {
    if origins.iter().map(|origin| origin.tool.len()).sum::<usize>() > MAX_TOOL_BYTES {
        let cause = "the names of the calls that it may belong to are over 64 KiB";
        return Err(Refusal::new(Reason::TooLarge, cause));
    }
    // Stops and budgets go by the users in the row, so it must have them all.
    if origins.len() > Row::MAX_CANDIDATES && origins.iter().any(|origin| origin.user.is_some()) {
        let cause =
            format!("it may belong to calls of over {} pairs of a tool and a user", Row::MAX_CANDIDATES);
        return Err(Refusal::new(Reason::Overloaded, cause));
    }
    Ok(())
}
