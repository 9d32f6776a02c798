//! One entry in the making. No I/O: the log writer stores its events before anyone is told.

use super::KeeperSettings;
use super::log::{Draft, Event};
use super::state::State;
use crate::protocol::Record;

/// Each event is applied at once, so later requests of the batch see it.
pub(super) struct Transaction<'a> {
    pub(super) settings: &'a KeeperSettings,
    pub(super) state: &'a mut State,
    pub(super) draft: Draft,
}

impl Transaction<'_> {
    pub(super) fn emit(&mut self, event: Event) {
        self.draft.push(&event);
        self.state.apply(event, self.draft.time);
    }

    pub(super) fn record_once(&mut self, record: Record) {
        if !self.state.has(record.id()) {
            self.emit(Event::Recorded(record));
        }
    }
}
