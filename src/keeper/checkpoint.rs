//! Checkpoints, which keep start-up short and let old entries go.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::task::JoinHandle;

use super::books::Books;
use super::decide::Sitting;
use super::log::{self, Event};
use crate::config::Retention;
use crate::store::Store;

const BOOKS: &str = "books";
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

pub(super) async fn load(store: &dyn Store) -> Result<Books> {
    let mut books: Books = log::load(store, BOOKS).await?.unwrap_or_default();
    // The saved books still hold the sealed usage, which was merged before they were saved.
    books.usage.drop_merged(books.applied);
    books.recent.forgotten = books.applied;
    Ok(books)
}

impl Checkpoints {
    /// Whether there is an orphan to close or a checkpoint to make.
    pub(super) fn has_chores(&mut self, books: &Books, retention: &Retention) -> bool {
        if let Some(saved) = self.saving.as_mut().and_then(FutureExt::now_or_never) {
            (self.saving, self.saved) = (None, saved.ok().flatten().unwrap_or(self.saved));
        }
        let now = Timestamp::now();
        self.is_due(books, retention, now)
            || books.open.values().any(|reservation| reservation.expires <= now)
    }

    /// The mark must be its entry's last event, so that the saved books end where it does.
    pub(super) fn mark(&self, sitting: &mut Sitting<'_>) {
        if self.is_due(sitting.books, &sitting.terms.config.retention, sitting.draft.time) {
            sitting.emit(Event::Checkpoint { merged: self.saved });
        }
    }

    /// Saves in the background. Each step is safe to repeat, or to leave undone.
    pub(super) fn save_if_marked(
        &mut self,
        store: &Arc<dyn Store>,
        books: &mut Books,
        retention: Retention,
    ) -> Result<()> {
        let (number, time) = books.checkpoint;
        if number != books.applied {
            return Ok(());
        }
        let cutoff = move |kept: Duration| time.checked_sub(kept).unwrap_or(Timestamp::MIN);
        let usage = books.usage.clone();
        let expired =
            books.usage.forget_before(cutoff(retention.usage.0).to_zoned_datetime(TimeZone::UTC).date());
        let (store, document) = (store.clone(), log::encode(books)?);
        let save = async move {
            usage.merge(&*store, &expired).await?;
            store.save(BOOKS, number, document).await?;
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

    fn is_due(&self, books: &Books, retention: &Retention, now: Timestamp) -> bool {
        let (number, time) = books.checkpoint;
        let is_old = now.duration_since(time).unsigned_abs() >= PERIOD.min(retention.audit.0);
        self.saving.is_none() && books.applied > 0 && (is_old || books.applied - number >= ENTRIES)
    }
}
