//! Reads a store that is in use, as it stood at one entry.

use anyhow::{Result, ensure};
use jiff::civil::Date;

use crate::keeper::log::{self, BackupItem, ENTRIES_PER_READ, Event};
use crate::keeper::recovery::{self, Documents};
use crate::keeper::state::State;
use crate::protocol::Record;
use crate::store::StoreReader;

pub(super) async fn read(
    store: &dyn StoreReader,
    mut take: impl FnMut(BackupItem) -> Result<()>,
) -> Result<()> {
    // In this order, the documents are no older than the checkpoint, and no newer than the log's end.
    let mut state = recovery::load_checkpoint(store).await?.unwrap_or_default();
    let (documents, bounds) = (state.usage.documents(store, Date::MIN).await?, store.bounds().await?);
    let is_whole = recovery::catch_up(store, &mut state, bounds.end, Documents::Older).await?;
    ensure!(is_whole, "the log lacks entries that its checkpoint does not cover; try again");
    ensure!(
        state.has_records || !state.open.is_empty() || state.controls.all().next().is_some(),
        "the store has no records; if your proxies have a config file, name it with -c"
    );

    for start in bounds.clone().step_by(ENTRIES_PER_READ as usize) {
        for (_, entry) in log::read(store, start..bounds.end.min(start + ENTRIES_PER_READ)).await? {
            entry
                .events
                .into_iter()
                .filter_map(Event::into_record)
                .map(BackupItem::Record)
                .try_for_each(&mut take)?;
        }
    }
    // No request that is under way now will be closed in the store that takes the backup.
    for reservation in state.open.clone().into_values() {
        let (time, record) = (reservation.row.time, Record::Sampling(reservation.lost_row().into()));
        state.apply(Event::Recorded(record.clone()), time);
        take(BackupItem::Record(record))?;
    }
    state
        .usage
        .totals(documents, Date::MIN)
        .try_for_each(|(date, key, totals)| take(BackupItem::Usage(date, key, totals)))?;
    items(state).try_for_each(take)
}

fn items(State { ledger, controls, known, identity, files, .. }: State) -> impl Iterator<Item = BackupItem> {
    let spending = ledger.spending.into_iter().flat_map(|((window, ends), spending)| {
        spending
            .0
            .into_iter()
            .map(move |(spender, counter)| BackupItem::Spending(window, ends, spender, counter.spent))
    });
    let controls: Vec<_> = controls.all().cloned().map(BackupItem::Control).collect();
    let known: Vec<_> = known.all().map(|(who, time)| BackupItem::Seen(who, time)).collect();
    let counters = ledger.counters.into_iter().map(|(key, counter)| BackupItem::Counter(key, counter.spent));
    counters
        .chain(spending)
        .chain(ledger.shapes.into_iter().map(|(budget, shape)| BackupItem::Shape(budget, shape)))
        .chain(controls)
        .chain(known)
        .chain(files.0.into_iter().map(|(name, file)| BackupItem::File(name, file)))
        .chain(identity.replaced.into_iter().chain(identity.id).map(BackupItem::Store))
}
