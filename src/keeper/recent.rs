//! Which records are stored already, so that one that is sent twice is stored once.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;

use anyhow::Result;

use super::log::{self, ENTRIES_PER_READ, Event};
use crate::store::Store;

const REMEMBERED: usize = 32_768;

#[derive(Default)]
pub(super) struct Recent {
    ids: HashSet<u128>,
    /// Each with its entry.
    order: VecDeque<(u128, u64)>,
    /// Records in this entry or an earlier one may have been forgotten.
    pub(super) forgotten: u64,
}

/// What a keeper knew of the log. A checkpoint has no ids, so this outlives a state that is read again.
pub(super) struct Snapshot {
    pub(super) recent: Recent,
    /// The last entry that it covers.
    pub(super) through: u64,
}

/// Sluice's ids are 128 bits in hex. No other spelling counts, since two ids would then share a key.
pub(super) fn key(id: &str) -> Option<u128> {
    let add_digit = |key: u128, byte| match byte {
        b'0'..=b'9' => Some(key << 4 | u128::from(byte - b'0')),
        b'a'..=b'f' => Some(key << 4 | u128::from(byte - b'a' + 10)),
        _ => None,
    };
    id.bytes().try_fold(0, add_digit).filter(|_| id.len() == 32)
}

impl Recent {
    pub(super) fn contains(&self, id: &str) -> bool {
        key(id).is_some_and(|key| self.ids.contains(&key))
    }

    /// Without the records of any later entry, which may never have been stored.
    pub(super) fn up_to(mut self, through: u64) -> Snapshot {
        self.order.retain(|(key, entry)| *entry <= through || !self.ids.remove(key));
        Snapshot { recent: self, through }
    }

    pub(super) fn note(&mut self, id: &str, entry: u64) {
        self.order.extend(key(id).filter(|key| self.ids.insert(*key)).map(|key| (key, entry)));
        if self.order.len() > REMEMBERED
            && let Some((key, entry)) = self.order.pop_front()
        {
            self.ids.remove(&key);
            self.forgotten = self.forgotten.max(entry);
        }
    }
}

/// Which of these ids are in entries that are no longer remembered.
pub(super) async fn search(
    store: &dyn Store,
    ids: &HashSet<String>,
    entries: Range<u64>,
) -> Result<Vec<(String, u64)>> {
    let mut found = Vec::new();
    for start in entries.clone().step_by(ENTRIES_PER_READ as usize) {
        for (number, entry) in log::read(store, start..entries.end.min(start + ENTRIES_PER_READ)).await? {
            let records = entry.events.into_iter().filter_map(Event::into_record);
            found.extend(
                records
                    .filter(|record| ids.contains(record.id()))
                    .map(|record| (record.id().to_owned(), number)),
            );
        }
    }
    Ok(found)
}
