//! The reviews that are waiting, oldest first.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;
use tower::service_fn;

use crate::broker::{AckError, PendingDecision};
use crate::domain::Name;
use crate::protocol::{Decision, Job, Offer, Undelivered, Workers};

/// Whoever offers the reviews bounds their number.
pub(super) struct Inbox {
    /// Tells this process's versions from another replica's.
    pub(super) epoch: u32,
    waiting: Mutex<Waiting>,
    /// Counts arrivals and departures.
    pub(super) version: watch::Sender<u64>,
    /// A review has arrived that no console had before.
    pub(super) new_review: Notify,
}

#[derive(Default)]
struct Waiting {
    by_number: BTreeMap<u64, (Arc<Review>, oneshot::Sender<PendingDecision>)>,
    numbers: HashMap<String, u64>,
}

pub(super) struct Review {
    /// The inbox's version when it arrived.
    pub(super) number: u64,
    pub(super) job: Job,
    pub(super) is_new: bool,
    deadline: Instant,
}

/// Takes its review out of the inbox when it is dropped.
struct InboxGuard(Arc<Inbox>, u64);

impl Default for Inbox {
    fn default() -> Self {
        Self {
            epoch: rand::random(),
            waiting: Mutex::default(),
            version: watch::Sender::new(0),
            new_review: Notify::new(),
        }
    }
}

impl Inbox {
    pub(super) fn service(self: &Arc<Self>) -> Workers<PendingDecision> {
        let inbox = self.clone();
        Workers::new(service_fn(move |offer| {
            let entered = inbox.enter(offer);
            async move {
                let (_guard, pending) = entered.ok_or(Undelivered::Malformed)?;
                pending.await.map_err(|_| Undelivered::Lost)
            }
        }))
    }

    pub(super) fn all(&self) -> Vec<Arc<Review>> {
        self.waiting.lock().by_number.values().map(|(review, _)| review.clone()).collect()
    }

    pub(super) fn find(&self, id: &str) -> Option<Arc<Review>> {
        let waiting = self.waiting.lock();
        Some(waiting.by_number.get(waiting.numbers.get(id)?)?.0.clone())
    }

    /// Succeeds only if the pipeline accepted this very decision.
    pub(super) async fn decide(&self, review: &Review, decision: Decision) -> Result<(), AckError> {
        let (ack, acknowledged) = oneshot::channel();
        let to_pipeline = self.remove(&mut self.waiting.lock(), review.number).ok_or(AckError::Ended)?;
        to_pipeline.send(PendingDecision { decision, ack }).map_err(|_| AckError::Ended)?;
        acknowledged.await.unwrap_or(Err(AckError::Unconfirmed))
    }

    /// A job that is offered anew takes the place of its earlier offer.
    fn enter(self: &Arc<Self>, offer: Offer) -> Option<(InboxGuard, oneshot::Receiver<PendingDecision>)> {
        let Offer { job, deadline, orphaned, .. } = offer;
        // The id goes into paths.
        job.id.parse::<Name>().ok()?;
        let mut waiting = self.waiting.lock();
        if let Some(earlier) = waiting.numbers.get(&job.id).copied() {
            waiting.by_number.get(&earlier).filter(|(review, _)| review.job.who == job.who)?;
            self.remove(&mut waiting, earlier);
        }
        let (number, (decided, pending)) = (self.advance(), oneshot::channel());
        waiting.numbers.insert(job.id.clone(), number);
        waiting
            .by_number
            .insert(number, (Review { number, job, is_new: !orphaned, deadline }.into(), decided));
        if !orphaned {
            self.new_review.notify_one();
        }
        Some((InboxGuard(self.clone(), number), pending))
    }

    fn remove(&self, waiting: &mut Waiting, number: u64) -> Option<oneshot::Sender<PendingDecision>> {
        let (review, decided) = waiting.by_number.remove(&number)?;
        waiting.numbers.remove(&review.job.id);
        self.advance();
        Some(decided)
    }

    /// Only under the lock.
    fn advance(&self) -> u64 {
        self.version.send_modify(|version| *version += 1);
        *self.version.borrow()
    }
}

impl Review {
    pub(super) fn left_ms(&self) -> u64 {
        self.deadline.saturating_duration_since(Instant::now()).as_millis() as u64
    }
}

impl Drop for InboxGuard {
    fn drop(&mut self) {
        self.0.remove(&mut self.0.waiting.lock(), self.1);
    }
}
