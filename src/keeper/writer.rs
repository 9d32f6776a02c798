//! The one task that holds the state. Requests that arrive during a write share the next one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::committer::{Batch, Committer};
use super::state::State;
use super::{KeeperSettings, budgets};
use crate::protocol::{KeeperFault, KeeperRequest, KeeperResponse};
use crate::store::Condition;
use crate::telemetry::KeeperMetrics;

const MAX_BATCH: usize = 512;
const MAINTENANCE_PERIOD: Duration = Duration::from_secs(1);

pub(super) enum Command {
    Request(KeeperRequest, oneshot::Sender<Result<KeeperResponse, KeeperFault>>),
    /// Quick work on the state, once it is current.
    WithState(StateFn),
}

type StateFn = Box<dyn FnOnce(Result<&mut State, KeeperFault>) + Send>;

pub(super) struct LogWriter {
    committer: Committer,
    settings: watch::Receiver<Arc<KeeperSettings>>,
    is_leader: watch::Receiver<bool>,
    metrics: KeeperMetrics,
    last_fault: Option<String>,
    last_problem: Option<String>,
}

impl LogWriter {
    pub(super) fn new(
        committer: Committer,
        settings: watch::Receiver<Arc<KeeperSettings>>,
        is_leader: watch::Receiver<bool>,
        metrics: KeeperMetrics,
    ) -> Self {
        Self { committer, settings, is_leader, metrics, last_fault: None, last_problem: None }
    }

    pub(super) async fn run(mut self, mut queue: mpsc::Receiver<Command>) {
        let mut ticks = interval_at(Instant::now() + MAINTENANCE_PERIOD, MAINTENANCE_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut arrived, mut batch) = (Vec::new(), VecDeque::new());
        loop {
            let is_tick = tokio::select! {
                count = queue.recv_many(&mut arrived, MAX_BATCH) => if count == 0 { return } else { false },
                _ = ticks.tick() => true,
            };
            // The first request of a burst wakes this task at once, and would get a write to itself.
            tokio::task::yield_now().await;
            let rest = std::iter::from_fn(|| queue.try_recv().ok());
            batch.extend(arrived.drain(..).chain(rest).take(MAX_BATCH));
            let maintains = is_tick && *self.is_leader.borrow();
            if maintains || !batch.is_empty() {
                self.serve(&mut batch, maintains).await;
            }
            while !batch.is_empty() && !self.committer.is_too_far_behind {
                self.serve(&mut batch, false).await;
            }
            if std::mem::take(&mut self.committer.is_too_far_behind) {
                // Whoever still wants an answer asks again, and says so where that matters.
                batch.clear();
                while queue.try_recv().is_ok() {}
            }
            // So that a stop which follows a proxy's start knows of it.
            if self.committer.upkeep.has_heard_of_any()
                && *self.is_leader.borrow()
                && self.last_fault.is_none()
                && !is_tick
            {
                self.serve(&mut batch, true).await;
            }
            if is_tick {
                self.report(maintains);
            }
        }
    }

    /// Only the leader does, so that a sum over keepers is true.
    fn report(&mut self, is_leader: bool) {
        let now = self.committer.now().filter(|_| is_leader);
        let Some((state, now)) = self.committer.state.as_ref().zip(now) else {
            self.metrics.store_lost.set(0);
            return self.metrics.show(&[], &[], 0);
        };
        let uses = budgets::uses(&self.settings.borrow().config, &state.ledger, now);
        let warned: Vec<_> =
            state.ledger.warned.iter().filter(|key| key.resets > now).map(|key| &key.budget).collect();
        self.metrics.show(&uses, &warned, state.controls.filtered(now, |_| true).stops.len());
        let problem = state.identity.problem();
        self.metrics.store_lost.set(problem.is_some().into());
        if std::mem::replace(&mut self.last_problem, problem.clone()) != problem {
            problem.inspect(|cause| tracing::error!(cause, "the keeper's store needs an operator"));
        }
    }

    /// Answers as many commands from the front of `batch` as fit in one entry, or all if the store fails.
    async fn serve(&mut self, batch: &mut VecDeque<Command>, maintains: bool) {
        let requests: Vec<_> = batch
            .iter()
            .map(|command| if let Command::Request(request, _) = command { Some(request) } else { None })
            .collect();
        let (settings, is_leader) = (self.settings.borrow().clone(), *self.is_leader.borrow());
        let responses =
            match self.committer.commit(&Batch { requests: &requests, settings, is_leader, maintains }).await
            {
                Ok(responses) => {
                    self.last_fault.take().inspect(|_| {
                        tracing::info!(store = self.committer.description, "the store works again")
                    });
                    responses
                }
                Err(error) => {
                    let cause = format!("{error:#}");
                    if self.last_fault.replace(cause.clone()).as_ref() != Some(&cause) {
                        tracing::error!(cause, "the keeper cannot use its store, so sampling is refused");
                    }
                    let is_full = Condition::of(&error) == Some(Condition::Full);
                    let fault = if is_full { KeeperFault::StoreFull } else { KeeperFault::Store(cause) };
                    requests.iter().map(|_| Err(fault.clone())).collect()
                }
            };
        for (command, response) in batch.drain(..responses.len()).zip(responses) {
            match command {
                Command::Request(_, reply) => drop(reply.send(response)),
                Command::WithState(with_state) => {
                    with_state(response.and(self.committer.state.as_mut().ok_or(KeeperFault::Silent)))
                }
            }
        }
    }
}
