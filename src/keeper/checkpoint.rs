//! Checkpoints, which keep start-up short and let old entries go.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::task::JoinHandle;

use super::files::Kept;
use super::format;
use super::log::{self, Event};
use super::recovery::{self, STATE_DOCUMENT};
use super::space::Space;
use super::state::State;
use crate::store::Store;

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

/// What is older may go.
#[derive(Clone, Copy)]
pub(super) struct Cutoffs {
    audit: Timestamp,
    usage: Timestamp,
}

impl Cutoffs {
    pub(super) fn new(kept: Kept, settled: Timestamp) -> Self {
        let before = |kept: Duration| settled.checked_sub(kept).unwrap_or(Timestamp::MIN);
        Self { audit: before(kept.audit), usage: before(kept.usage) }
    }
}

impl Checkpoints {
    /// The event must be its entry's last, so that the saved state ends where it does.
    pub(super) fn due(&mut self, state: &State, kept: Kept, now: Timestamp) -> Option<Event> {
        if let Some(saved) = self.saving.as_mut().and_then(FutureExt::now_or_never) {
            (self.saving, self.saved) = (None, saved.ok().flatten().unwrap_or(self.saved));
        }
        let (number, time) = state.checkpoint;
        let is_old = now.duration_since(time).unsigned_abs() >= PERIOD.min(kept.audit);
        let is_due =
            self.saving.is_none() && state.applied > 0 && (is_old || state.applied - number >= ENTRIES);
        is_due.then_some(Event::Checkpoint { merged: self.saved })
    }

    /// In the background, for a state whose last entry ends with a checkpoint.
    pub(super) fn save(
        &mut self,
        store: &Arc<dyn Store>,
        space: &Space,
        state: &mut State,
        cutoffs: Cutoffs,
    ) -> Result<()> {
        let (number, space) = (state.applied, space.clone());
        let report = move |saved: Result<()>| {
            let Err(error) = saved else { return Some(number) };
            tracing::warn!(cause = format!("{error:#}"), "a checkpoint failed; the next will make up for it");
            space.note(&error);
            None
        };
        self.saving = Some(tokio::spawn(save_and_trim(store.clone(), state, cutoffs)?.map(report)));
        Ok(())
    }
}

/// What it has seen saved may be of a store that is gone.
impl Drop for Checkpoints {
    fn drop(&mut self) {
        self.saving.iter().for_each(JoinHandle::abort);
    }
}

/// For a store that is full, and so takes no entry.
pub(super) async fn make_room(store: &Arc<dyn Store>, state: &mut State, cutoffs: Cutoffs) -> Result<()> {
    let start = store.bounds().await?.start;
    let first_kept = log::position(&**store, start..state.applied, cutoffs.audit).await?;
    if first_kept <= start {
        return Ok(());
    }
    store.release_reserve().await?;
    let saved = recovery::load_checkpoint(&**store).await?.map_or(0, |saved| saved.applied);
    store.trim(first_kept.min(saved)).await?;
    if first_kept > saved { save_and_trim(store.clone(), state, cutoffs)?.await } else { Ok(()) }
}

/// Each step is safe to repeat, or to leave undone.
fn save_and_trim(
    store: Arc<dyn Store>,
    state: &mut State,
    cutoffs: Cutoffs,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let (number, usage) = (state.applied, state.usage.clone());
    let expired = state.usage.forget_before(cutoffs.usage.to_zoned_datetime(TimeZone::UTC).date());
    let document = format::encode(state)?;
    Ok(async move {
        usage.merge(&*store, &expired).await?;
        store.save(STATE_DOCUMENT, number, document).await?;
        let first_kept = log::position(&*store, store.bounds().await?.start..number, cutoffs.audit).await?;
        store.trim(first_kept.min(number)).await
    })
}
