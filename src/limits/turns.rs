//! A queue for each key, ahead of something that all keys share. A backlog then waits in its own
//! queue, and only its first few stand in anyone else's way.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Whoever makes the callers bounds their number.
#[derive(Clone)]
pub struct Turns<Key> {
    at_once: u32,
    queues: Arc<Mutex<HashMap<Key, Queue>>>,
}

/// With the number of those who wait in it or have a turn.
type Queue = (Arc<Semaphore>, usize);

/// Lasts until it is dropped.
pub struct Turn<Key: Eq + Hash> {
    turns: Turns<Key>,
    key: Key,
    permit: Option<OwnedSemaphorePermit>,
}

impl<Key: Clone + Eq + Hash> Turns<Key> {
    /// `at_once` is for each key.
    pub fn new(at_once: u32) -> Self {
        Self { at_once, queues: Arc::default() }
    }

    /// First come, first served. It counts as `weight` turns, or as all that there are.
    pub async fn wait(&self, key: Key, weight: u32) -> Turn<Key> {
        let queue = {
            let mut queues = self.queues.lock();
            let (queue, users) = queues
                .entry(key.clone())
                .or_insert_with(|| (Semaphore::new(self.at_once as usize).into(), 0));
            *users += 1;
            queue.clone()
        };
        let mut turn = Turn { turns: self.clone(), key, permit: None };
        turn.permit = queue.acquire_many_owned(weight.min(self.at_once)).await.ok();
        turn
    }
}

impl<Key: Eq + Hash> Drop for Turn<Key> {
    fn drop(&mut self) {
        self.permit = None;
        let mut queues = self.turns.queues.lock();
        let Some((_, users)) = queues.get_mut(&self.key) else { return };
        *users -= 1;
        if *users == 0 {
            queues.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_key_waits_only_for_its_own_and_is_forgotten_afterwards() {
        let turns = Turns::new(2);
        let all = turns.wait("flood", 9).now_or_never().unwrap();
        let mut next = Box::pin(turns.wait("flood", 1));
        assert!((&mut next).now_or_never().is_none());
        assert!(turns.wait("flood", 1).now_or_never().is_none());
        assert!(turns.wait("calm", 1).now_or_never().is_some());
        drop(all);
        assert!(next.now_or_never().is_some());
        assert!(turns.queues.lock().is_empty());
    }
}
