//! Decides a batch of requests against the current state, and stores what follows from them.

use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::KeeperSettings;
use super::announce::Announcer;
use super::checkpoint::{self, Checkpoints, Cutoffs};
use super::clock::Reading;
use super::contention::Contention;
use super::decide::Decider;
use super::log::Draft;
use super::marks::Signer;
use super::recent::Snapshot;
use super::recovery::{self, Documents, Opened, catch_up};
use super::space::Space;
use super::state::State;
use super::transaction::Transaction;
use super::upkeep::Upkeep;
use crate::domain::Scope;
use crate::protocol::{AdminRequest, KeeperFault, KeeperRequest, KeeperResponse};
use crate::store::{Condition, Store};
use crate::telemetry::KeeperMetrics;

const MAX_CONFLICTS: usize = 8;

pub(super) type Responses = Vec<Result<KeeperResponse, KeeperFault>>;

pub(super) struct Batch<'a> {
    /// `None` only waits for the state to be current.
    pub(super) requests: &'a [Option<&'a KeeperRequest>],
    pub(super) settings: Arc<KeeperSettings>,
    pub(super) is_leader: bool,
    /// Whether to write what is due even if no request writes.
    pub(super) maintains: bool,
}

enum Commit {
    Done(Responses),
    /// The state was not current, and now is.
    Retry,
    /// The state may hold an event that was not stored, or cannot be brought up to date.
    Reload,
}

struct Position {
    /// A store has no id until its first write.
    store: Option<String>,
    entry: u64,
}

impl Position {
    fn may_be_in(&self, state: &State) -> bool {
        self.store.as_ref().zip(state.identity.id.as_ref()).is_none_or(|(then, now)| then == now)
    }
}

pub(super) struct Committer {
    store: Arc<dyn Store>,
    pub(super) description: String,
    space: Space,
    signer: Signer,
    announcer: Announcer,
    metrics: KeeperMetrics,
    /// Dropped whenever it may hold an event that was not stored, and then read again.
    pub(super) state: Option<State>,
    /// What is kept of a state that was dropped.
    snapshot: Option<Snapshot>,
    /// When a batch was last answered. Requests may have been waiting ever since.
    answered_at: Option<Position>,
    /// Whether it has missed more records than the recent ids cover, as after a freeze.
    pub(super) is_too_far_behind: bool,
    gap: Option<u64>,
    checkpoints: Checkpoints,
    pub(super) upkeep: Upkeep,
    last_reading: Option<Reading>,
    contention: Contention,
}

impl Committer {
    pub(super) fn new(
        store: Arc<dyn Store>,
        space: Space,
        signer: Signer,
        announcer: Announcer,
        metrics: KeeperMetrics,
    ) -> Self {
        Self {
            description: store.describe(),
            store,
            space,
            signer,
            announcer,
            metrics,
            state: None,
            snapshot: None,
            answered_at: None,
            is_too_far_behind: false,
            gap: None,
            checkpoints: Checkpoints::default(),
            upkeep: Upkeep::default(),
            last_reading: None,
            contention: Contention::default(),
        }
    }

    /// Answers as many requests as fit in one entry, or none if it is too far behind.
    pub(super) async fn commit(&mut self, batch: &Batch<'_>) -> Result<Responses> {
        for _ in 0..MAX_CONFLICTS {
            let (mut state, unread) = match self.state.take() {
                Some(state) if !self.space.is_replaced() => (state, None),
                stale => {
                    stale.into_iter().for_each(|state| self.drop_state(state));
                    self.open().await?
                }
            };
            let was_full = self.space.is_full();
            let error = match self.try_commit(&mut state, unread, batch).await {
                Ok(Commit::Done(responses)) => {
                    self.answered_at =
                        Some(Position { store: state.identity.id.clone(), entry: state.applied });
                    self.state = Some(state);
                    return Ok(responses);
                }
                Ok(Commit::Retry) => {
                    self.state = Some(state);
                    continue;
                }
                failed => failed.err(),
            };
            self.drop_state(state);
            let Some(error) = error else { continue };
            let _ = self.store.unlock().await;
            self.space.note(&error);
            match Condition::of(&error) {
                Some(Condition::Replaced) => {}
                Some(Condition::Full) if !was_full => {}
                _ => return Err(error),
            }
        }
        bail!("other keepers keep writing first, or the log has lost entries that no checkpoint covers")
    }

    /// The keeper's time, if it has a state.
    pub(super) fn now(&mut self) -> Option<Timestamp> {
        Some(self.state.as_ref()?.clock.now(&Reading::take(&mut self.last_reading), self.store.time()))
    }

    fn drop_state(&mut self, state: State) {
        self.snapshot = Some(state.recent.up_to(state.applied));
    }

    /// With the end of the log, up to which it must still be read.
    async fn open(&mut self) -> Result<(State, Option<(u64, Documents)>)> {
        let is_replaced = self.space.is_replaced();
        let Opened { mut state, end, has_checkpoint, gap } = recovery::open(&*self.store).await?;
        self.space.opened();
        self.gap = gap;
        let is_same =
            !is_replaced && self.answered_at.as_ref().is_none_or(|at| at.entry < end && at.may_be_in(&state));
        if !is_same || !has_checkpoint {
            (self.checkpoints, self.upkeep) = Default::default();
        }
        // It must leave no gap before the checkpoint, nor be of a log that has since been replaced.
        if let Some(snapshot) = self
            .snapshot
            .take()
            .filter(|snapshot| is_same && (state.applied..end).contains(&snapshot.through))
        {
            state.recent = snapshot.recent;
        }
        Ok((state, Some((end, if has_checkpoint { Documents::Current } else { Documents::Older }))))
    }

    async fn try_commit(
        &mut self,
        state: &mut State,
        unread: Option<(u64, Documents)>,
        batch: &Batch<'_>,
    ) -> Result<Commit> {
        let (store, is_full) = (self.store.clone(), self.space.is_full());
        if let Some((end, documents)) = unread {
            // If entries are missing, the next catching up finds that too, and then starts over.
            catch_up(&*store, state, end, documents).await?;
        }
        let maintains = batch.is_leader && (batch.maintains || state.identity.id.is_none());
        if maintains && is_full {
            let cutoffs = self.cutoffs(state, &batch.settings);
            checkpoint::make_room(&store, state, cutoffs).await.unwrap_or_else(|error| {
                tracing::debug!(cause = format!("{error:#}"), "the store was not trimmed")
            });
        }
        let maintains = maintains && !is_full && self.needs_maintenance(state, &batch.settings);
        let writes = maintains || batch.requests.iter().flatten().any(|request| may_write(request, is_full));
        let next = match writes {
            true if self.contention.needs_lock() => store.lock().await?,
            true => None,
            false => Some(store.bounds().await?.end),
        };
        if next.is_some_and(|next| next != state.applied + 1) {
            self.contention.note_others_write();
        }
        if let Some(next) = next
            && !catch_up(&*store, state, next, Documents::Current).await?
        {
            return store.unlock().await.map(|()| Commit::Reload);
        }
        // Another keeper may have carried out a repeat of a waiting request, in entries that are forgotten.
        if self
            .answered_at
            .as_ref()
            .is_some_and(|at| state.recent.forgotten > at.entry && at.may_be_in(state))
        {
            self.is_too_far_behind = true;
            return store.unlock().await.map(|()| Commit::Done(Vec::new()));
        }

        let leads = writes && batch.is_leader && !is_full;
        let (responses, mut draft) = self.decide(state, batch, Duties { writes, leads, maintains, is_full });
        if draft.is_empty() {
            // With nothing to write, nothing has shown yet that the state was current.
            let end = if let Some(next) = next { next } else { store.bounds().await?.end };
            if writes {
                store.unlock().await?;
            }
            if end != state.applied + 1 {
                self.contention.note_others_write();
                return Ok(if catch_up(&*store, state, end, Documents::Current).await? {
                    Commit::Retry
                } else {
                    Commit::Reload
                });
            }
        } else {
            if is_full {
                store.release_reserve().await?;
            }
            let warnings = std::mem::take(&mut draft.warnings);
            if !self.metrics.write(store.append(state.applied + 1, draft.finish())).await? {
                self.contention.note_others_write();
                return Ok(Commit::Reload);
            }
            self.contention.note_own_write();
            warnings.into_iter().for_each(|warning| self.announcer.announce(warning));
            state.applied += 1;
            if state.checkpoint.0 == state.applied {
                let cutoffs = self.cutoffs(state, &batch.settings);
                self.checkpoints.save(&store, &self.space, state, cutoffs)?;
            }
        }
        if leads || !batch.is_leader {
            self.upkeep.stored(leads.then(|| batch.settings.clone()));
        }
        Ok(Commit::Done(responses))
    }

    fn decide(&mut self, state: &mut State, batch: &Batch<'_>, duties: Duties) -> (Responses, Draft) {
        let (reading, settings) = (Reading::take(&mut self.last_reading), &batch.settings);
        let now = state.clock.now(&reading, self.store.time());
        let checkpoint =
            self.checkpoints.due(state, settings.config.retention.into(), now).filter(|_| duties.maintains);
        let mut transaction = Transaction { settings, state, draft: Draft::new(now) };
        if duties.writes {
            Upkeep::begin(&mut transaction, &reading, checkpoint.is_some());
        }
        self.gap.into_iter().for_each(|start| transaction.note_gap(start));
        if let Some(Position { store: Some(store), entry }) = &self.answered_at {
            transaction.compare(store, *entry, "a keeper", Scope::default());
        }
        if duties.leads {
            self.upkeep.lead(&mut transaction, settings);
        }

        let (signer, store) = (&self.signer, &*self.description);
        let mut decider =
            Decider { transaction, signer, upkeep: &mut self.upkeep, store, is_full: duties.is_full };
        let mut responses = Vec::new();
        for request in batch.requests {
            responses.push(request.map_or(Ok(KeeperResponse::Stored), |request| decider.decide(request)));
            if decider.transaction.draft.is_full() {
                break;
            }
        }
        let mut transaction = decider.transaction;
        if duties.maintains && !transaction.state.identity.halts(&Scope::default()) {
            transaction.close_orphans();
        }
        checkpoint.into_iter().for_each(|event| transaction.emit(event));
        (responses, transaction.draft)
    }

    fn needs_maintenance(&mut self, state: &State, settings: &Arc<KeeperSettings>) -> bool {
        let reading = Reading::take(&mut self.last_reading);
        let now = state.clock.now(&reading, self.store.time());
        self.upkeep.is_due(state, settings, &reading, now)
            || self.checkpoints.due(state, settings.config.retention.into(), now).is_some()
            || state.open.values().any(|reservation| reservation.expires <= now)
    }

    fn cutoffs(&mut self, state: &State, settings: &KeeperSettings) -> Cutoffs {
        let settled = state.clock.settled(&Reading::take(&mut self.last_reading));
        Cutoffs::new(
            state.files.kept(&settings.file_name(), settings.config.retention.into(), settled),
            settled,
        )
    }
}

#[derive(Clone, Copy)]
struct Duties {
    writes: bool,
    leads: bool,
    maintains: bool,
    is_full: bool,
}

fn may_write(request: &KeeperRequest, is_full: bool) -> bool {
    match request {
        KeeperRequest::Admin(AdminRequest::Change(_)) => true,
        _ if is_full => false,
        KeeperRequest::Admit(admission) => admission.attempt > 0,
        KeeperRequest::Close(_) | KeeperRequest::Admin(AdminRequest::Restore(_)) => true,
        _ => false,
    }
}
