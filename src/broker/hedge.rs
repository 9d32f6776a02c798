//! A worker whose node is lost stays in its queue group until NATS's own pings fail, which takes minutes.
//! Meanwhile its share of the offers meets silence. While that is so, offers are repeated quickly.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::domain::Name;

/// Between the copies of an offer.
pub(super) const DELAY: Duration = Duration::from_millis(100);
pub(super) const MAX_COPIES: usize = 10;
/// From the last time that a copy was answered ahead of the first offer.
const SUSPECTED_FOR: Duration = Duration::from_secs(30);

/// The names that have a live worker beside a silent one, and when that last showed.
#[derive(Clone, Default)]
pub(super) struct Suspects(Arc<Mutex<HashMap<Name, Instant>>>);

impl Suspects {
    pub(super) fn has(&self, name: &Name) -> bool {
        self.0.lock().get(name).is_some_and(|since| since.elapsed() < SUSPECTED_FOR)
    }

    pub(super) fn add(&self, name: &Name) {
        let mut names = self.0.lock();
        names.retain(|_, since| since.elapsed() < SUSPECTED_FOR);
        names.insert(name.clone(), Instant::now());
    }
}
