//! A legacy server's requests, until a call shows them to the agent.

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::mcp::{Frame, Id};

/// In one session.
const MAX_QUESTIONS: usize = 256;

#[derive(Default)]
pub(super) struct Questions {
    /// Each with the number of the request on whose stream it came. Any call may show one that has none.
    waiting: Mutex<Vec<(Option<u64>, Frame)>>,
    added: Notify,
}

impl Questions {
    /// Says whether there was room.
    pub(super) fn add(&self, owner: Option<u64>, question: &Frame) -> bool {
        let mut waiting = self.waiting.lock();
        let has_room = waiting.len() < MAX_QUESTIONS;
        waiting.extend(has_room.then(|| (owner, question.clone())));
        self.added.notify_waiters();
        has_room
    }

    pub(super) fn withdraw(&self, id: &Id) {
        self.waiting.lock().retain(|(_, question)| question.id() != *id);
    }

    /// Those whose owner is among `owners`.
    pub(super) fn take(&self, owners: &[Option<u64>]) -> Vec<Frame> {
        let mut waiting = self.waiting.lock();
        waiting.extract_if(.., |(owner, _)| owners.contains(owner)).map(|(_, question)| question).collect()
    }

    /// As `take`, but it waits until there is one.
    pub(super) async fn next(&self, owners: &[Option<u64>]) -> Vec<Frame> {
        loop {
            let (added, taken) = (self.added.notified(), self.take(owners));
            if !taken.is_empty() {
                return taken;
            }
            added.await;
        }
    }
}
