//! All that the log adds up to. No I/O, and no clock but the log's own.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::log::{CounterKey, Event, Reservation};
use super::recent::Recent;
use super::usage::Usage;
use crate::domain::{Amount, Controls, Reason};
use crate::protocol::Record;

const REMEMBERED_LOST: usize = 1024;

/// A checkpoint stores this, so its format must stay readable too.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct State {
    /// The last entry that is included.
    pub(super) applied: u64,
    /// The entry and the time of the last checkpoint.
    pub(super) checkpoint: (u64, Timestamp),
    #[serde(with = "indexmap::map::serde_seq")]
    pub(super) counters: IndexMap<CounterKey, Counter>,
    /// By request id.
    pub(super) open: HashMap<String, Reservation>,
    pub(super) controls: Controls,
    pub(super) usage: Usage,
    pub(super) drift: Drift,
    /// The latest requests that were given up on. Their sidecars may yet send rows, and not know.
    #[serde(default)]
    lost: IndexSet<String>,
    #[serde(skip)]
    pub(super) recent: Recent,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Counter {
    /// Reservations included.
    pub(super) spent: Amount,
    pub(super) reserved: Amount,
}

/// The least and the most by which any record was stored after its own time. With these, a period
/// can be looked up in the log, which is in the order of storing.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Drift {
    least: SignedDuration,
    most: SignedDuration,
}

impl Drift {
    /// For keepers whose clocks differ.
    const MARGIN: SignedDuration = SignedDuration::from_mins(1);

    pub(super) fn earliest_storing(self, time: Timestamp) -> Timestamp {
        time.checked_add(self.least - Self::MARGIN).unwrap_or(Timestamp::MIN)
    }

    pub(super) fn latest_storing(self, time: Timestamp) -> Timestamp {
        time.checked_add(self.most + Self::MARGIN).unwrap_or(Timestamp::MAX)
    }
}

impl State {
    /// Whether the record is known to be stored.
    pub(super) fn has(&self, id: &str) -> bool {
        self.recent.contains(id) || self.lost.contains(id)
    }

    /// For an event of the entry after `applied`, which was written at `time`.
    pub(super) fn apply(&mut self, event: Event, time: Timestamp) {
        let number = self.applied + 1;
        match event {
            Event::Reserved(reservation) => {
                self.release(&reservation.row.id, Some(Amount::default()));
                for key in &reservation.counters {
                    let counter = self.counters.entry(key.clone()).or_default();
                    *counter = Counter {
                        spent: counter.spent + reservation.held,
                        reserved: counter.reserved + reservation.held,
                    };
                }
                self.open.insert(reservation.row.id.clone(), *reservation);
            }
            Event::Settled { id, used } => self.release(&id, Some(used)),
            Event::Recorded(record) => {
                let delay = time.duration_since(record.time());
                self.drift = Drift { least: self.drift.least.min(delay), most: self.drift.most.max(delay) };
                self.recent.note(record.id(), number);
                match record {
                    Record::Sampling(row) => {
                        self.release(&row.id, None);
                        self.open.remove(&row.id);
                        self.usage.count(&row, time);
                        if row.reason == Some(Reason::Lost) {
                            self.lost.insert(row.id);
                            self.lost.drain(..self.lost.len().saturating_sub(REMEMBERED_LOST));
                        }
                    }
                    Record::Control(change) => self.controls.apply(&change),
                }
            }
            Event::Checkpoint { merged } => {
                self.checkpoint = (number, time);
                self.usage.seal(number, merged);
                self.counters.retain(|key, _| key.ends > time);
                self.controls = self.controls.filtered(time, |_| true);
            }
        }
    }

    /// Ends what a request holds. If what it used is unknown, all of it stays spent.
    fn release(&mut self, id: &str, used: Option<Amount>) {
        let Some(reservation) = self.open.get_mut(id) else { return };
        let held = std::mem::take(&mut reservation.held);
        for key in std::mem::take(&mut reservation.counters) {
            if let Some(counter) = self.counters.get_mut(&key) {
                *counter = Counter {
                    spent: counter.spent - held + used.unwrap_or(held),
                    reserved: counter.reserved - held,
                };
            }
        }
    }
}
