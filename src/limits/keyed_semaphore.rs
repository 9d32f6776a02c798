//! A queue for each key, ahead of something that all keys share. A backlog then waits in its own
//! queue, and only its first few stand in anyone else's way.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Whoever makes the callers bounds their number.
#[derive(Clone)]
pub struct KeyedSemaphore<Key> {
    permits: u32,
    queues: Arc<Mutex<HashMap<Key, Queue>>>,
}

/// With the number of those who wait in it or hold a permit.
type Queue = (Arc<Semaphore>, usize);

/// Lasts until it is dropped.
pub struct KeyedPermit<Key: Eq + Hash> {
    semaphore: KeyedSemaphore<Key>,
    key: Key,
    permit: Option<OwnedSemaphorePermit>,
}

impl<Key: Clone + Eq + Hash> KeyedSemaphore<Key> {
    /// `permits` is for each key.
    pub fn new(permits: u32) -> Self {
        Self { permits, queues: Arc::default() }
    }

    /// First come, first served. It counts as `weight` permits, or as all that there are.
    pub async fn acquire(&self, key: Key, weight: u32) -> KeyedPermit<Key> {
        let queue = {
            let mut queues = self.queues.lock();
            let (queue, users) = queues
                .entry(key.clone())
                .or_insert_with(|| (Semaphore::new(self.permits as usize).into(), 0));
            *users += 1;
            queue.clone()
        };
        let mut guard = KeyedPermit { semaphore: self.clone(), key, permit: None };
        guard.permit = queue.acquire_many_owned(weight.min(self.permits)).await.ok();
        guard
    }
}

impl<Key: Eq + Hash> Drop for KeyedPermit<Key> {
    fn drop(&mut self) {
        self.permit = None;
        let mut queues = self.semaphore.queues.lock();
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
        let semaphore = KeyedSemaphore::new(2);
        let all = semaphore.acquire("flood", 9).now_or_never().unwrap();
        let mut next = Box::pin(semaphore.acquire("flood", 1));
        assert!((&mut next).now_or_never().is_none());
        assert!(semaphore.acquire("flood", 1).now_or_never().is_none());
        assert!(semaphore.acquire("calm", 1).now_or_never().is_some());
        drop(all);
        assert!(next.now_or_never().is_some());
        assert!(semaphore.queues.lock().is_empty());
    }
}
