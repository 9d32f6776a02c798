//! Checkpoints, which keep start-up short and let old entries go.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::task::JoinHandle;

use super::log::{self, Event};
use super::state::State;
use super::transaction::Transaction;
use crate::config::Retention;
use crate::store::Store;

const STATE_DOCUMENT: &str = "books";
/// Entries after which one is due.
const ENTRIES: u64 = 1024;
/// One is also due this often, so that an idle store forgets on time.
const PERIOD: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct Checkpoints {
    /// The entry of this keeper's last checkpoint that is known to be saved.
    saved: u64,
    saving: Option<JoinHandle<Option<u64>>>,
}

pub(super) async fn load(store: &dyn Store) -> Result<State> {
    let mut state: State = log::load(store, STATE_DOCUMENT).await?.unwrap_or_default();
    // The saved state still holds the sealed usage, which was merged before it was saved.
    state.usage.drop_merged(state.applied);
    state.recent.forgotten = state.applied;
    Ok(state)
}

impl Checkpoints {
    /// Whether there is an orphan to close or a checkpoint to make.
    pub(super) fn needs_maintenance(&mut self, state: &State, retention: &Retention) -> bool {
        if let Some(saved) = self.saving.as_mut().and_then(FutureExt::now_or_never) {
            (self.saving, self.saved) = (None, saved.ok().flatten().unwrap_or(self.saved));
        }
        let now = Timestamp::now();
        self.is_due(state, retention, now)
            || state.open.values().any(|reservation| reservation.expires <= now)
    }

    /// The mark must be its entry's last event, so that the saved state ends where it does.
    pub(super) fn mark(&self, transaction: &mut Transaction<'_>) {
        if self.is_due(transaction.state, &transaction.settings.config.retention, transaction.draft.time) {
            transaction.emit(Event::Checkpoint { merged: self.saved });
        }
    }

    /// Saves in the background. Each step is safe to repeat, or to leave undone.
    pub(super) fn save_if_marked(
        &mut self,
        store: &Arc<dyn Store>,
        state: &mut State,
        retention: Retention,
    ) -> Result<()> {
        let (number, time) = state.checkpoint;
        if number != state.applied {
            return Ok(());
        }
        let cutoff = move |kept: Duration| time.checked_sub(kept).unwrap_or(Timestamp::MIN);
        let usage = state.usage.clone();
        let expired =
            state.usage.forget_before(cutoff(retention.usage.0).to_zoned_datetime(TimeZone::UTC).date());
        let (store, document) = (store.clone(), log::encode(state)?);
        let save = async move {
            usage.merge(&*store, &expired).await?;
            store.save(STATE_DOCUMENT, number, document).await?;
            let first_kept =
                log::position(&*store, store.bounds().await?.start..number, cutoff(retention.audit.0))
                    .await?;
            store.trim(first_kept.min(number)).await
        };
        let report = move |saved: Result<()>| {
            saved
                .inspect_err(|error| {
                    tracing::warn!(
                        cause = format!("{error:#}"),
                        "a checkpoint failed; the next will make up for it"
                    )
                })
                .ok()
                .map(|()| number)
        };
        self.saving = Some(tokio::spawn(save.map(report)));
        Ok(())
    }

    fn is_due(&self, state: &State, retention: &Retention, now: Timestamp) -> bool {
        let (number, time) = state.checkpoint;
        let is_old = now.duration_since(time).unsigned_abs() >= PERIOD.min(retention.audit.0);
        self.saving.is_none() && state.applied > 0 && (is_old || state.applied - number >= ENTRIES)
    }
}
