//! Rows on their way to the keeper. Those that wait together go in one request, and while the keeper
//! is unreachable they wait here.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use crate::domain::{Name, Reason};
use crate::protocol::{Closing, Keeper, KeeperFault};
use crate::telemetry::Metrics;

/// Refusals of one server, which is about 20 MB.
const CAPACITY: usize = 32_768;
const BATCH: usize = 128;
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

type Waiting = (Closing, oneshot::Sender<()>);

#[derive(Clone)]
pub struct Spool(Arc<Shared>);

struct Shared {
    rows: Mutex<Rows>,
    added: Notify,
    /// The fault of the last request, if it failed.
    fault: watch::Sender<Option<KeeperFault>>,
    metrics: Metrics,
}

#[derive(Default)]
struct Rows {
    /// The request that is under way, or is being repeated.
    sending: Vec<Waiting>,
    /// Rows that settle money go first and are never dropped. The keeper admitted each, which bounds them.
    settling: VecDeque<Waiting>,
    /// Apart, so that a server that floods delays and loses only its own.
    by_server: HashMap<Name, VecDeque<Waiting>>,
}

impl Rows {
    fn len(&self) -> usize {
        self.sending.len() + self.settling.len() + self.by_server.values().map(VecDeque::len).sum::<usize>()
    }

    fn next_order(&mut self) -> Vec<Closing> {
        if self.sending.is_empty() {
            let share = BATCH.div_ceil(self.by_server.len().max(1));
            self.sending.extend(self.settling.drain(..self.settling.len().min(BATCH)));
            for rows in self.by_server.values_mut() {
                self.sending.extend(rows.drain(..rows.len().min(share)));
            }
            self.by_server.retain(|_, rows| !rows.is_empty());
        }
        self.sending.iter().map(|(closing, _)| closing.clone()).collect()
    }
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
        let settles = closing.last.is_some();
        let queue = if settles {
            &mut rows.settling
        } else {
            rows.by_server.entry(closing.row.who.server.clone()).or_default()
        };
        if settles || queue.len() < CAPACITY {
            queue.push_back((closing, stored));
            self.0.metrics.audit_backlog.set(rows.len() as i64);
            self.0.added.notify_one();
        } else {
            tracing::error!(
                id = closing.row.id,
                "dropped an audit row, since {CAPACITY} of its server wait for the keeper"
            );
            self.0.metrics.audit_dropped.inc();
        }
        receipt
    }

    /// For an answer that was withheld because its row could not be stored in time.
    pub(super) fn mark_refused(&self, id: &str, reason: Reason) {
        let Rows { sending, settling, .. } = &mut *self.0.rows.lock();
        if let Some((closing, _)) =
            sending.iter_mut().chain(settling).find(|(closing, _)| closing.row.id == id)
        {
            closing.row.end(Some(reason));
        }
    }

    pub(super) fn fault(&self) -> Option<KeeperFault> {
        self.0.fault.borrow().clone()
    }

    /// Returns once a request has failed, and so at once while the keeper is unreachable.
    pub(super) async fn failing(&self) {
        let _ = self.0.fault.subscribe().wait_for(Option::is_some).await;
    }

    pub fn backlog(&self) -> usize {
        self.0.rows.lock().len()
    }

    pub async fn emptied(&self) {
        while self.backlog() > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    async fn send(self, keeper: Keeper, namespace: Name, agent: Name) {
        let (Shared { rows, added, fault, metrics }, mut pause) = (&*self.0, Duration::ZERO);
        loop {
            let order = rows.lock().next_order();
            if order.is_empty() {
                added.notified().await;
                continue;
            }
            let Err(cause) = keeper.close(namespace.clone(), agent.clone(), order).await else {
                let mut rows = rows.lock();
                rows.sending.drain(..).for_each(|(_, stored)| stored.send(()).unwrap_or_default());
                metrics.audit_backlog.set(rows.len() as i64);
                fault.send_if_modified(|fault| fault.take().is_some());
                pause = Duration::ZERO;
                continue;
            };
            {
                // The request may have been carried out, or the keeper may give up on the reservations.
                let Rows { sending, settling, .. } = &mut *rows.lock();
                sending.iter_mut().chain(settling).for_each(|(closing, _)| closing.again = true);
            }
            if fault.send_replace(Some(cause.clone())).is_none() {
                tracing::warn!(cause = cause.detail(), "audit rows wait for the keeper");
            }
            pause = (pause * 2).clamp(Duration::from_millis(20), LONGEST_PAUSE);
            tokio::time::sleep(pause).await;
        }
    }
}
