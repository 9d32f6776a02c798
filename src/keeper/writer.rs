//! The one task that holds the state. Requests that arrive during a write share the next one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::checkpoint::{self, Checkpoints};
use super::log::{self, Draft, ENTRIES_PER_READ};
use super::recent::Snapshot;
use super::state::State;
use super::transaction::Transaction;
use super::{KeeperSettings, budgets};
use crate::protocol::{AdminRequest, AgentRequest, KeeperFault, KeeperRequest, KeeperResponse};
use crate::store::Store;
use crate::telemetry::KeeperMetrics;

const MAX_BATCH: usize = 512;
const MAX_CONFLICTS: usize = 8;
const MAINTENANCE_PERIOD: Duration = Duration::from_secs(1);

pub(super) enum Command {
    Request(KeeperRequest, oneshot::Sender<Result<KeeperResponse, KeeperFault>>),
    /// Quick work on the state, once it is current.
    WithState(StateFn),
}

type StateFn = Box<dyn FnOnce(Result<&mut State, KeeperFault>) + Send>;

type Responses = Vec<Result<KeeperResponse, KeeperFault>>;

enum Commit {
    Done(Responses),
    /// The state was not current, and now is.
    Retry,
    /// The state may hold an event that was not stored, or cannot be brought up to date.
    Reload,
}

pub(super) struct LogWriter {
    store: Arc<dyn Store>,
    description: String,
    settings: watch::Receiver<Arc<KeeperSettings>>,
    is_leader: watch::Receiver<bool>,
    metrics: KeeperMetrics,
    /// Dropped whenever it may hold an event that was not stored, and then read again.
    state: Option<State>,
    /// What is kept of a state that was dropped.
    snapshot: Option<Snapshot>,
    /// The log's last entry when a batch was last answered. Requests may have been waiting ever since.
    answered_at: Option<u64>,
    /// Whether it has missed more records than the recent ids cover, as after a freeze.
    is_too_far_behind: bool,
    checkpoints: Checkpoints,
    last_fault: Option<String>,
}

impl LogWriter {
    pub(super) fn new(
        store: Arc<dyn Store>,
        settings: watch::Receiver<Arc<KeeperSettings>>,
        is_leader: watch::Receiver<bool>,
        metrics: KeeperMetrics,
    ) -> Self {
        Self {
            description: store.describe(),
            store,
            settings,
            is_leader,
            metrics,
            state: None,
            snapshot: None,
            answered_at: None,
            is_too_far_behind: false,
            checkpoints: Checkpoints::default(),
            last_fault: None,
        }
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
            while !batch.is_empty() && !self.is_too_far_behind {
                self.serve(&mut batch, false).await;
            }
            if std::mem::take(&mut self.is_too_far_behind) {
                // Whoever still wants an answer asks again, and says so where that matters.
                batch.clear();
                while queue.try_recv().is_ok() {}
            }
            if is_tick {
                let state = self.state.as_ref().filter(|_| maintains);
                let uses = state.map(|state| {
                    budgets::uses(&self.settings.borrow().config.budgets, state, Timestamp::now())
                });
                self.metrics
                    .show(&uses.unwrap_or_default(), state.map_or(0, |state| state.controls.stops.len()));
            }
        }
    }

    /// Answers as many commands from the front of `batch` as fit in one entry, or all if the store fails.
    async fn serve(&mut self, batch: &mut VecDeque<Command>, maintains: bool) {
        let requests: Vec<_> = batch
            .iter()
            .map(|command| if let Command::Request(request, _) = command { Some(request) } else { None })
            .collect();
        let responses = match self.commit(&requests, maintains).await {
            Ok(responses) => {
                self.last_fault
                    .take()
                    .inspect(|_| tracing::info!(store = self.description, "the store works again"));
                responses
            }
            Err(error) => {
                let (_, cause) = (self.store.unlock().await, format!("{error:#}"));
                if self.last_fault.replace(cause.clone()).as_ref() != Some(&cause) {
                    tracing::error!(cause, "the keeper cannot use its store, so sampling is refused");
                }
                requests.iter().map(|_| Err(KeeperFault::Store(cause.clone()))).collect()
            }
        };
        for (command, response) in batch.drain(..responses.len()).zip(responses) {
            match command {
                Command::Request(_, reply) => drop(reply.send(response)),
                Command::WithState(with_state) => {
                    with_state(response.and(self.state.as_mut().ok_or(KeeperFault::Silent)))
                }
            }
        }
    }

    /// Answers none if the log writer is too far behind.
    async fn commit(&mut self, requests: &[Option<&KeeperRequest>], maintains: bool) -> Result<Responses> {
        for _ in 0..MAX_CONFLICTS {
            let (mut state, unread_until) = match self.state.take() {
                Some(state) => (state, None),
                None => self.read_checkpoint().await.map(|(state, end)| (state, Some(end)))?,
            };
            match self.try_commit(&mut state, unread_until, requests, maintains).await {
                Ok(Commit::Done(responses)) => {
                    self.answered_at = Some(state.applied);
                    self.state = Some(state);
                    return Ok(responses);
                }
                Ok(Commit::Retry) => self.state = Some(state),
                failed => {
                    self.snapshot = Some(state.recent.up_to(state.applied));
                    failed?;
                }
            }
        }
        bail!("other keepers keep writing first, or the log has lost entries that no checkpoint covers")
    }

    /// One attempt to decide the requests and store what follows from them.
    async fn try_commit(
        &mut self,
        state: &mut State,
        unread_until: Option<u64>,
        requests: &[Option<&KeeperRequest>],
        maintains: bool,
    ) -> Result<Commit> {
        let (store, settings) = (self.store.clone(), self.settings.borrow().clone());
        if let Some(end) = unread_until {
            // If entries are missing, the next catching up finds that too, and then starts over.
            catch_up(&*store, state, end).await?;
        }
        let maintains = maintains && self.checkpoints.needs_maintenance(state, &settings.config.retention);
        let writes = maintains || requests.iter().flatten().any(|request| may_write(request));
        let next = if writes { store.lock().await? } else { Some(store.bounds().await?.end) };
        if let Some(next) = next
            && !catch_up(&*store, state, next).await?
        {
            return store.unlock().await.map(|()| Commit::Reload);
        }
        // Another keeper may have carried out a repeat of a waiting request, in entries that are forgotten.
        if self.answered_at.is_some_and(|entry| state.recent.forgotten > entry) {
            self.is_too_far_behind = true;
            return store.unlock().await.map(|()| Commit::Done(Vec::new()));
        }

        let mut transaction = Transaction {
            settings: &settings,
            state,
            store: &self.description,
            draft: Draft::new(Timestamp::now()),
        };
        let mut responses = Vec::new();
        for request in requests {
            responses.push(request.map_or(Ok(KeeperResponse::Stored), |request| transaction.decide(request)));
            if transaction.draft.is_full() {
                break;
            }
        }
        if maintains {
            transaction.close_orphans();
            self.checkpoints.mark(&mut transaction);
        }
        let draft = transaction.draft;
        if draft.is_empty() {
            // With nothing to write, nothing has shown yet that the state was current.
            let end = if let Some(next) = next { next } else { store.bounds().await?.end };
            if writes {
                store.unlock().await?;
            }
            if end == state.applied + 1 {
                return Ok(Commit::Done(responses));
            }
            return Ok(if catch_up(&*store, state, end).await? { Commit::Retry } else { Commit::Reload });
        }
        if !self.metrics.write(store.append(state.applied + 1, draft.finish())).await? {
            return Ok(Commit::Reload);
        }
        state.applied += 1;
        self.checkpoints.save_if_marked(&store, state, settings.config.retention)?;
        Ok(Commit::Done(responses))
    }

    /// With the end of the log.
    async fn read_checkpoint(&mut self) -> Result<(State, u64)> {
        self.store.open().await?;
        let (mut state, end) = (checkpoint::load(&*self.store).await?, self.store.bounds().await?.end);
        // It must leave no gap before the checkpoint, nor be of a log that has since been replaced.
        if let Some(snapshot) =
            self.snapshot.take().filter(|snapshot| (state.applied..end).contains(&snapshot.through))
        {
            state.recent = snapshot.recent;
        }
        Ok((state, end))
    }
}

fn may_write(request: &KeeperRequest) -> bool {
    match request {
        KeeperRequest::Agent { request: AgentRequest::Admit(admission), .. } => admission.attempt > 0,
        KeeperRequest::Agent { request: AgentRequest::Close(_), .. }
        | KeeperRequest::Admin(AdminRequest::Change(_)) => true,
        _ => false,
    }
}

/// Applies the entries up to `next`. Says whether the log still had them all.
async fn catch_up(store: &dyn Store, state: &mut State, next: u64) -> Result<bool> {
    while state.applied + 1 < next {
        let wanted = state.applied + 1..next.min(state.applied + 1 + ENTRIES_PER_READ);
        let entries = log::read(store, wanted.clone()).await?;
        if entries.len() as u64 != wanted.end - wanted.start {
            return Ok(false);
        }
        for (number, entry) in entries {
            entry.events.into_iter().for_each(|event| state.apply(event, entry.time));
            state.applied = number;
        }
    }
    Ok(state.applied + 1 == next)
}
