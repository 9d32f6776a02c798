//! Rows on their way to the keeper. Those that wait together go in one order, and while the keeper
//! is unreachable they wait here.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use crate::sampling::{Closing, Ending, Keeper, KeeperFault, Name, Reason};
use crate::telemetry::Metrics;

/// About 20 MB of rows.
const CAPACITY: usize = 32_768;
const BATCH: usize = 64;
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Spool(Arc<Shared>);

struct Shared {
    rows: Mutex<VecDeque<(Closing, oneshot::Sender<()>)>>,
    added: Notify,
    /// The fault of the last order, if it failed. It is sent after each order.
    fault: watch::Sender<Option<KeeperFault>>,
    metrics: Metrics,
}

impl Spool {
    pub fn start(keeper: Keeper, namespace: Name, agent: Name, metrics: Metrics) -> Self {
        let spool = Self(Arc::new(Shared {
            rows: Mutex::default(),
            added: Notify::new(),
            fault: watch::Sender::default(),
            metrics,
        }));
        tokio::spawn(spool.clone().send(keeper, namespace, agent));
        spool
    }

    /// The result says when the row is stored, and fails if it was dropped.
    pub(super) fn add(&self, closing: Closing) -> oneshot::Receiver<()> {
        let ((stored, receipt), mut rows) = (oneshot::channel(), self.0.rows.lock());
        if rows.len() < CAPACITY {
            rows.push_back((closing, stored));
            self.0.metrics.audit_backlog.set(rows.len() as i64);
            self.0.added.notify_one();
        } else {
            tracing::error!(
                id = closing.row.id,
                "dropped an audit row, since {CAPACITY} wait for the keeper already"
            );
            self.0.metrics.audit_dropped.inc();
        }
        receipt
    }

    /// For an answer that was withheld because its row could not be stored in time.
    pub(super) fn mark_refused(&self, id: &str, reason: Reason) {
        if let Some((Closing { row, .. }, _)) =
            self.0.rows.lock().iter_mut().find(|(closing, _)| closing.row.id == id)
        {
            (row.outcome, row.reason) = (Ending::Refused, Some(reason));
        }
    }

    pub(super) fn fault(&self) -> Option<KeeperFault> {
        self.0.fault.borrow().clone()
    }

    pub fn backlog(&self) -> usize {
        self.0.rows.lock().len()
    }

    pub async fn emptied(&self) {
        let _ = self.0.fault.subscribe().wait_for(|_| self.backlog() == 0).await;
    }

    async fn send(self, keeper: Keeper, namespace: Name, agent: Name) {
        let (Shared { rows, added, fault, metrics }, mut pause) = (&*self.0, Duration::ZERO);
        loop {
            let take = |(closing, _): &mut (Closing, _)| Closing {
                again: std::mem::replace(&mut closing.again, true),
                ..closing.clone()
            };
            let batch: Vec<_> = rows.lock().iter_mut().take(BATCH).map(take).collect();
            let count = batch.len();
            if count == 0 {
                added.notified().await;
                continue;
            }
            let failed = keeper.close(namespace.clone(), agent.clone(), batch).await.err();
            if failed.is_none() {
                let mut rows = rows.lock();
                rows.drain(..count).for_each(|(_, stored)| stored.send(()).unwrap_or_default());
                metrics.audit_backlog.set(rows.len() as i64);
            }
            if failed.is_some() {
                // The keeper may give up on their reservations before they are sent.
                rows.lock()
                    .iter_mut()
                    .filter(|(closing, _)| closing.last.is_some())
                    .for_each(|(closing, _)| closing.again = true);
            }
            pause = if failed.is_some() {
                (pause * 2).clamp(Duration::from_millis(20), LONGEST_PAUSE)
            } else {
                Duration::ZERO
            };
            if let (Some(cause), None) = (&failed, fault.send_replace(failed.clone())) {
                tracing::warn!(cause = cause.detail(), "audit rows wait for the keeper");
            }
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
        }
    }
}
