//! Whether other keepers are writing to the store. One that is busy and alone need not take its lock first.

use std::time::Duration;

use tokio::time::Instant;

/// Of its last write. Another keeper is unlikely to have come in between.
const BUSY_FOR: Duration = Duration::from_millis(50);
/// A lost race costs a reading of the whole state, so none is risked for so long after another's write.
const SHARED_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Contention {
    own_write: Option<Instant>,
    others_write: Option<Instant>,
}

impl Contention {
    pub(super) fn note_own_write(&mut self) {
        self.own_write = Some(Instant::now());
    }

    pub(super) fn note_others_write(&mut self) {
        self.others_write = Some(Instant::now());
    }

    pub(super) fn needs_lock(&self) -> bool {
        self.own_write.is_none_or(|time| time.elapsed() >= BUSY_FOR)
            || self.others_write.is_some_and(|time| time.elapsed() < SHARED_FOR)
    }
}
