//! Which change notifications each agent listens for.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::mcp::changes::Changes;
use crate::mcp::{Frame, meta};
use crate::relay::output::{Outbox, Output};

/// Stands for an agent's credentials and its name. One agent has them on all its connections.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Identity(pub(super) u64);

/// A subscription takes up a connection, and so often has another session than the calls that cause its changes.
/// So it hears of the changes in all sessions of its identity. Those name nothing but what it has asked about.
#[derive(Default)]
pub(super) struct Subscriptions(Mutex<HashMap<Identity, Vec<Arc<Subscription>>>>);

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
    pub(super) fn add(&self, identity: Identity, subscription: Arc<Subscription>) {
        self.0.lock().entry(identity).or_default().push(subscription);
    }

    pub(super) fn remove(&self, identity: Identity, subscription: &Arc<Subscription>) {
        let mut all = self.0.lock();
        let own = all.entry(identity).or_default();
        own.retain(|other| !Arc::ptr_eq(other, subscription));
        if own.is_empty() {
            all.remove(&identity);
        }
    }

    pub(super) fn uris(&self, identity: Identity) -> BTreeSet<String> {
        let all = self.0.lock();
        all.get(&identity)
            .into_iter()
            .flatten()
            .flat_map(|subscription| subscription.changes.uris.clone())
            .collect()
    }

    pub(super) fn publish(&self, identity: Identity, change: &Frame) {
        for subscription in self.0.lock().get(&identity).into_iter().flatten() {
            if subscription.is_acknowledged.load(Ordering::Relaxed)
                && subscription.changes.include(change)
                && !subscription.out.try_send(Output::Event(subscription.own(change).into()))
            {
                subscription.overflowed.cancel();
            }
        }
    }
}
