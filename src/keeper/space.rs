//! Watches how much room the store has, and keeps some aside for when it has none.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use crate::protocol::StoreSize;
use crate::store::{Condition, Store};
use crate::telemetry::KeeperMetrics;

const PERIOD: Duration = Duration::from_secs(5);
const PERIOD_WHEN_FULL: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct Space {
    found: watch::Sender<Found>,
    check_now: Arc<Notify>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Found {
    is_checked: bool,
    size: Option<StoreSize>,
    is_full: bool,
    /// Some part of the store has been, which the log's writer may not notice by itself.
    is_replaced: bool,
}

impl Space {
    /// Checks each time that the store has been opened, and then regularly while this keeper leads.
    pub(super) async fn watch(
        self,
        store: Arc<dyn Store>,
        is_leader: watch::Receiver<bool>,
        metrics: KeeperMetrics,
    ) -> ! {
        self.check_now.notified().await;
        loop {
            self.check(&*store).await;
            loop {
                let Found { size, is_full, .. } = *self.found.borrow();
                let leads = *is_leader.borrow();
                metrics.show_size(size.filter(|_| leads).unwrap_or_default(), is_full && leads);
                let is_asked =
                    timeout(if is_full { PERIOD_WHEN_FULL } else { PERIOD }, self.check_now.notified())
                        .await
                        .is_ok();
                if is_asked || is_full || *is_leader.borrow() {
                    break;
                }
            }
        }
    }

    pub(super) fn opened(&self) {
        self.found.send_modify(|found| found.is_replaced = false);
        // A write that failed for lack of room is followed by an opening, and the reserve is needed for it.
        if !self.is_full() {
            self.check_now.notify_one();
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.found.borrow().is_full
    }

    pub(super) fn is_replaced(&self) -> bool {
        self.found.borrow().is_replaced
    }

    /// Takes in what any use of the store has found.
    pub(super) fn note(&self, error: &anyhow::Error) {
        match Condition::of(error) {
            Some(Condition::Full) => self.set_full(true),
            Some(Condition::Replaced) => self.found.send_modify(|found| found.is_replaced = true),
            None => {}
        }
    }

    pub(super) fn is_checked(&self) -> bool {
        self.found.borrow().is_checked
    }

    /// Returns once the store has been looked at.
    pub(super) async fn checked(&self) {
        let _ = timeout(PERIOD, self.found.subscribe().wait_for(|found| found.is_checked)).await;
    }

    pub(super) fn size(&self) -> Option<StoreSize> {
        self.found.borrow().size
    }

    async fn check(&self, store: &dyn Store) {
        match self.measure(store).await {
            Ok(()) => self.set_full(false),
            Err(error) => self.note(&error),
        }
        self.found.send_modify(|found| found.is_checked = true);
    }

    async fn measure(&self, store: &dyn Store) -> Result<()> {
        let size = store.size().await?;
        self.found.send_modify(|found| found.size = Some(size));
        store.keep_reserve(size, self.is_full()).await
    }

    fn set_full(&self, is_full: bool) {
        if self.found.send_if_modified(|found| std::mem::replace(&mut found.is_full, is_full) != is_full) {
            match is_full {
                true => tracing::error!("the keeper's store is full, so sampling is refused"),
                false => tracing::info!("the keeper's store has room again"),
            }
        }
    }
}
