//! Reads the state back from the store: its last checkpoint, and the entries since.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::format;
use super::ledger::{Counter, Spender};
use super::log::{self, Draft, ENTRIES_PER_READ, Entry, Event};
use super::state::State;
use crate::config::Window;
use crate::domain::Amount;
use crate::store::{Store, StoreReader};

pub(super) const STATE_DOCUMENT: &str = "books";

pub(super) struct Opened {
    pub(super) state: State,
    pub(super) end: u64,
    pub(super) has_checkpoint: bool,
    /// The log's first entry, if some before it are lost.
    pub(super) gap: Option<u64>,
}

/// Goes on from what is left if the log or the documents have been deleted.
pub(super) async fn open(store: &dyn Store) -> Result<Opened> {
    store.open().await?;
    // The log is trimmed only up to a checkpoint's own entry, after that is saved. Hence this order.
    let mut start = store.bounds().await?.start;
    let (checkpoint, mut end) = (load_checkpoint(store).await?, store.bounds().await?.end);
    let Some(mut state) = checkpoint else {
        let state = State { applied: start - 1, ..State::default() };
        return Ok(Opened { state, end, has_checkpoint: false, gap: (start > 1).then_some(start) });
    };
    if end <= state.applied {
        // Only a write shows that a read was current.
        let empty = || Draft::new(state.checkpoint.1).finish();
        ensure!(store.append(end, empty()).await?, "the log is behind its checkpoint");
        store.restart_at(state.applied + 1, empty()).await?;
        (start, end) = (state.applied + 1, state.applied + 2);
    }
    let gap = (start == state.applied + 1).then_some(start);
    state.has_records &= gap.is_none();
    Ok(Opened { state, end, has_checkpoint: true, gap })
}

pub(super) async fn load_checkpoint(store: &dyn StoreReader) -> Result<Option<State>> {
    let Some(mut state) = format::load::<State>(store, STATE_DOCUMENT).await? else { return Ok(None) };
    // The saved state still holds the sealed usage, which was merged before it was saved.
    state.usage.drop_merged(state.applied);
    state.recent.forgotten = state.applied;
    if state.identity.id.is_none() {
        complete_format_1(store, &mut state).await?;
    }
    Ok(Some(state))
}

/// It has spending only under the names of budgets, so the rest is taken from the month's totals.
async fn complete_format_1(store: &dyn StoreReader, state: &mut State) -> Result<()> {
    let time = state.checkpoint.1;
    state.clock.assume(time);
    let first = time.to_zoned_datetime(TimeZone::UTC).date().first_of_month();
    for (date, key, totals) in state.usage.totals(state.usage.documents(store, first).await?, first) {
        let (tokens, day): (_, Timestamp) = (
            totals.input_tokens.saturating_add(totals.output_tokens),
            date.to_zoned_datetime(TimeZone::UTC)?.timestamp(),
        );
        let spent = Amount { requests: totals.answered, tokens, nano_usd: totals.cost_usd.0 };
        for window in [Window::Day, Window::Month] {
            state
                .ledger
                .spent_by(
                    Spender { who: key.who.clone(), model: key.model.clone(), user: None },
                    window,
                    window.end(day),
                )
                .add(Counter { spent, ..Counter::default() });
        }
        state.known.note(&key.who, time);
    }
    Ok(())
}

/// Applies the entries up to `next`. Says whether the log still had them all.
pub(super) async fn catch_up(
    store: &dyn StoreReader,
    state: &mut State,
    next: u64,
    documents: Documents,
) -> Result<bool> {
    while state.applied + 1 < next {
        let wanted = state.applied + 1..next.min(state.applied + 1 + ENTRIES_PER_READ);
        let entries = log::read(store, wanted.clone()).await?;
        if entries.len() as u64 != wanted.end - wanted.start {
            return Ok(false);
        }
        entries.into_iter().for_each(|(_, entry)| apply(state, entry, documents));
    }
    Ok(state.applied + 1 == next)
}

/// Whether the daily documents have the totals that the log says were merged into them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Documents {
    Current,
    /// They are missing, or were read earlier. Keeping those totals is always safe.
    Older,
}

/// For the entry after the last that was applied.
pub(super) fn apply(state: &mut State, entry: Entry, documents: Documents) {
    for event in entry.events {
        let is_doubted = documents == Documents::Older && matches!(event, Event::Checkpoint { .. });
        state.apply(if is_doubted { Event::Checkpoint { merged: 0 } } else { event }, entry.time);
    }
    state.applied += 1;
}
