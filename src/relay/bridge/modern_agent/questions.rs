//! A legacy server's requests, until a call shows them to the agent.

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::mcp::{Frame, Id};

/// In one session.
const MAX_QUESTIONS: usize = 256;

#[derive(Default)]
pub(super) struct Questions {
    /// Each with the number of the request on whose stream it came.
    waiting: Mutex<Vec<(Option<u64>, Frame)>>,
    changed: Notify,
}

impl Questions {
    /// Says whether there was room.
    pub(super) fn add(&self, owner: Option<u64>, question: &Frame) -> bool {
        let mut waiting = self.waiting.lock();
        let has_room = waiting.len() < MAX_QUESTIONS;
        waiting.extend(has_room.then(|| (owner, question.clone())));
        self.changed.notify_waiters();
        has_room
    }

    pub(super) fn withdraw(&self, id: &Id) {
        self.waiting.lock().retain(|(_, question)| question.id() != *id);
    }

    /// For when another call has become the one that should show those without an owner.
    pub(super) fn look_again(&self) {
        self.changed.notify_waiters();
    }

    /// Those whose owner `is_wanted`.
    pub(super) fn take(&self, is_wanted: impl Fn(Option<u64>) -> bool) -> Vec<Frame> {
        self.waiting
            .lock()
            .extract_if(.., |(owner, _)| is_wanted(*owner))
            .map(|(_, question)| question)
            .collect()
    }

    /// As `take`, but it waits until there is one.
    pub(super) async fn next(&self, is_wanted: impl Fn(Option<u64>) -> bool) -> Vec<Frame> {
        loop {
            let (changed, taken) = (self.changed.notified(), self.take(&is_wanted));
            if !taken.is_empty() {
                return taken;
            }
            changed.await;
        }
    }
}
