//! All that the log adds up to. No I/O, and no clock but the log's own.

use std::collections::HashMap;

use indexmap::IndexSet;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::clock::Clock;
use super::files::{Files, LoadedFile};
use super::identity::Identity;
use super::known::Known;
use super::ledger::{Counter, Ledger};
use super::log::{BackupItem, Event, Reservation};
use super::recent::Recent;
use super::usage::Usage;
use crate::domain::{Action, Amount, Change, Controls, Reason};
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
    #[serde(flatten)]
    pub(super) ledger: Ledger,
    /// By request id.
    pub(super) open: HashMap<String, Reservation>,
    pub(super) controls: Controls,
    pub(super) usage: Usage,
    pub(super) drift: Drift,
    /// The latest requests that were given up on. Their pipelines may yet send rows, and not know.
    #[serde(default)]
    pub(super) lost: IndexSet<String>,
    /// The latest that were given up on before they were admitted. The broker may yet deliver a copy of one.
    #[serde(default)]
    pub(super) unadmitted: IndexSet<String>,
    #[serde(default)]
    pub(super) identity: Identity,
    #[serde(default)]
    pub(super) clock: Clock,
    #[serde(default)]
    pub(super) files: Files,
    #[serde(default)]
    pub(super) known: Known,
    /// Whether a request has been recorded or a backup restored, which a restore would mix with its own.
    #[serde(default = "is_assumed")]
    pub(super) has_records: bool,
    #[serde(skip)]
    pub(super) recent: Recent,
}

fn is_assumed() -> bool {
    true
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

    fn allow_for(&mut self, delay: SignedDuration) {
        *self = Self { least: self.least.min(delay), most: self.most.max(delay) };
    }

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
        self.recent.contains(id) || self.lost.contains(id) || self.unadmitted.contains(id)
    }

    /// For an event of the entry after `applied`, which was written at `time`.
    pub(super) fn apply(&mut self, event: Event, time: Timestamp) {
        if !matches!(event, Event::Clock(_)) {
            self.clock.assume(time);
        }
        match event {
            Event::Reserved(reservation) => {
                self.release(&reservation.row.id, Some(Amount::default()));
                self.ledger.reserve(&reservation.counters, reservation.spenders(), time, reservation.held);
                self.open
                    .insert(reservation.row.id.clone(), Reservation { made: Some(time), ..*reservation });
            }
            Event::Settled { id, used } => self.release(&id, Some(used)),
            Event::Recorded(record) => self.record(record, time),
            Event::Checkpoint { merged } => {
                let (number, settled) = (self.applied + 1, self.clock.last_settled());
                self.checkpoint = (number, time);
                self.usage.seal(number, merged);
                self.ledger.forget_ended(settled, time);
                self.controls = self.controls.filtered(settled, |_| true);
                self.files.forget_unused(settled);
                self.known.forget_unseen(settled);
            }
            Event::Clock(reading) => {
                // After a time that was wrong, the entries are out of order by so much.
                let back = self
                    .clock
                    .last_time()
                    .map_or_default(|last| last.duration_since(time).max(SignedDuration::ZERO));
                [back, -back].into_iter().for_each(|delay| self.drift.allow_for(delay));
                self.clock.apply(reading, time);
            }
            Event::Created(id) => self.identity.id = Some(id),
            Event::Lost(loss) => self.identity.losses.push(loss),
            Event::Loaded { name, file, shapes } => {
                self.files.0.insert(name, file);
                shapes.into_iter().for_each(|(budget, shape)| self.ledger.note_shape(budget, shape));
            }
            Event::Seen(all) => all.iter().for_each(|who| self.known.note(who, time)),
            Event::RestoreBegan(backup) => {
                self.identity.restoring = Some((backup, 0));
                self.ledger = Ledger { shapes: std::mem::take(&mut self.ledger.shapes), ..Ledger::default() };
                self.open.clear();
                self.usage.discard_through(self.applied);
            }
            Event::Restored(item) => {
                self.identity.restoring.iter_mut().for_each(|(_, count)| *count += 1);
                self.load_item(item, time);
            }
        }
    }

    fn record(&mut self, record: Record, time: Timestamp) {
        self.index(&record, time);
        self.has_records |= matches!(
            record,
            Record::Sampling(_) | Record::Control(Change { action: Action::RestoreStore, .. })
        );
        match record {
            Record::Sampling(row) => {
                // Format 1 does not settle a reservation that is in no budget.
                let (input, output) = (row.input_tokens.unwrap_or(0), row.output_tokens.unwrap_or(0));
                let is_lost = row.reason == Some(Reason::Lost);
                self.release(&row.id, (!is_lost).then(|| Amount::of_one_call(input, output, row.cost_usd)));
                let was_admitted = self.open.remove(&row.id).is_some();
                self.usage.count(&row, time);
                self.known.note(&row.who, time);
                let remembered = match row.reason {
                    Some(Reason::Lost) => &mut self.lost,
                    Some(Reason::Timeout | Reason::Unavailable) if !was_admitted => &mut self.unadmitted,
                    _ => return,
                };
                remembered.insert(row.id);
                remembered.drain(..remembered.len().saturating_sub(REMEMBERED_LOST));
            }
            Record::Control(change)
                if matches!(change.action, Action::AcceptStore | Action::RestoreStore) =>
            {
                self.identity.start_again(change.id)
            }
            Record::Control(change) => self.controls.apply(&change),
            Record::Settings(_) | Record::Budget(_) => {}
        }
    }

    fn load_item(&mut self, item: BackupItem, time: Timestamp) {
        let settled = |spent| Counter { spent, reserved: Amount::default() };
        match item {
            BackupItem::Record(record) => self.index(&record, time),
            BackupItem::Counter(key, spent) => {
                self.ledger.counters.entry(key).or_default().add(settled(spent))
            }
            BackupItem::Spending(window, ends, spender, spent) => {
                self.ledger.spent_by(spender, window, ends).add(settled(spent))
            }
            BackupItem::Shape(budget, shape) => self.ledger.note_shape(budget, shape),
            BackupItem::Control(change) => self.controls.restore(&change),
            BackupItem::File(name, file) => {
                self.files.0.entry(name).or_insert(LoadedFile { time, ..file });
            }
            BackupItem::Usage(date, key, totals) => self.usage.add(date, key, &totals),
            BackupItem::Seen(who, time) => {
                let last_used = self.known.last_used;
                self.known.note(&who, time);
                self.known.last_used = last_used;
            }
            BackupItem::Store(id) => drop(self.identity.replaced.insert(id)),
        }
    }

    /// So that the record can be found by its time, and is not stored again.
    fn index(&mut self, record: &Record, time: Timestamp) {
        if let Record::Budget(warning) = record {
            self.ledger.warned.insert(warning.into());
        }
        self.drift.allow_for(time.duration_since(record.time()));
        self.recent.note(record.id(), self.applied + 1);
    }

    /// Ends what a request holds. If what it used is unknown, all of it stays spent.
    fn release(&mut self, id: &str, used: Option<Amount>) {
        let Some(reservation) =
            self.open.get_mut(id).filter(|reservation| reservation.held != Amount::default())
        else {
            return;
        };
        let (held, keys) = (std::mem::take(&mut reservation.held), std::mem::take(&mut reservation.counters));
        self.ledger.settle(&keys, reservation.spenders(), reservation.made, held, used.unwrap_or(held));
    }
}
