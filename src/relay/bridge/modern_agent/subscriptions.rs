//! Which change notifications the agent listens for in one session.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::mcp::changes::Changes;
use crate::mcp::{Frame, meta};
use crate::relay::output::{Outbox, Output};

#[derive(Default)]
pub(super) struct Subscriptions(Mutex<Vec<Arc<Subscription>>>);

pub(super) struct Subscription {
    /// That of the agent's request, as JSON.
    pub(super) id: String,
    pub(super) changes: Changes,
    pub(super) out: Outbox,
    pub(super) is_acknowledged: AtomicBool,
    /// The agent reads too slowly, and has missed something.
    pub(super) overflowed: CancellationToken,
}

impl Subscription {
    /// The message with this subscription's id.
    pub(super) fn own(&self, message: &Frame) -> Frame {
        let meta = message.meta().with(&[(meta::SUBSCRIPTION_ID, Some(&self.id))]);
        message.with_members(&[("_meta", Some(&meta))])
    }
}

impl Subscriptions {
    pub(super) fn add(&self, subscription: Arc<Subscription>) {
        self.0.lock().push(subscription);
    }

    pub(super) fn remove(&self, subscription: &Arc<Subscription>) {
        self.0.lock().retain(|other| !Arc::ptr_eq(other, subscription));
    }

    pub(super) fn uris(&self) -> BTreeSet<String> {
        self.0.lock().iter().flat_map(|subscription| subscription.changes.uris.clone()).collect()
    }

    pub(super) fn publish(&self, change: &Frame) {
        for subscription in self.0.lock().iter() {
            if subscription.is_acknowledged.load(Ordering::Relaxed)
                && subscription.changes.include(change)
                && !subscription.out.try_send(Output::Event(subscription.own(change).into()))
            {
                subscription.overflowed.cancel();
            }
        }
    }
}
