//! Compares the store with what keepers and sidecars have seen of it.

use super::identity::Loss;
use super::log::Event;
use super::transaction::Transaction;
use crate::domain::Scope;

/// Of an id that a sidecar names.
const MAX_ID_LENGTH: usize = 64;

impl Transaction<'_> {
    /// Says whether the store lacks what `witness` saw, and if so records that, so that every keeper and every
    /// later process refuses the requests of `scope`.
    pub(super) fn compare(&mut self, store: &str, entry: u64, witness: &str, scope: Scope) -> bool {
        let (store, identity) = (&store[..store.floor_char_boundary(MAX_ID_LENGTH)], &self.state.identity);
        if !identity.lacks(store, entry, self.state.applied) {
            return false;
        }
        let evidence = match identity.id.as_deref() == Some(store) {
            true => format!("{witness} had seen {entry} entries, and the log had {}", self.state.applied),
            false => format!("{witness} had seen another store"),
        };
        self.note_loss(Loss { store: store.into(), scope, evidence, time: self.draft.time });
        true
    }

    /// For a log that lacks its entries before `start`, and has no checkpoint that makes up for them.
    pub(super) fn note_gap(&mut self, start: u64) {
        let store = format!("entries before {start}");
        if self.state.identity.lacks(&store, 0, 0) {
            let evidence = "a keeper found the log or its checkpoint missing".into();
            self.note_loss(Loss { store, scope: Scope::default(), evidence, time: self.draft.time });
        }
    }

    fn note_loss(&mut self, loss: Loss) {
        if self.state.identity.has_room_for(&loss) {
            self.emit(Event::Lost(loss));
        }
    }
}
