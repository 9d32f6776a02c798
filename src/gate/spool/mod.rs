//! Rows on their way to the keeper. Those that wait together go in one request, and while the keeper
//! is unreachable they wait here. One that the keeper rejects is set aside, so that it blocks no other.

mod queue;
mod rejected;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};

use self::queue::{Pending, Queue};
use self::rejected::Rejected;
use crate::domain::Ending;
use crate::limits::backoff::{doubling, jitter};
use crate::limits::{KeeperRetry, LATE, STORE_FAILOVER};
use crate::protocol::{Closing, Keeper, KeeperFault};
use crate::telemetry::Metrics;

/// Between the rounds in which rejected rows are offered again.
const ROUND_DELAYS: ExponentialBuilder = doubling(Duration::from_secs(1), Duration::from_mins(1));
/// A round ends after so many, since the keeper is then most likely still the same.
const REJECTIONS_PER_ROUND: usize = 16;

#[derive(Clone)]
pub struct Spool(Arc<Shared>);

struct Shared {
    keeper: Keeper,
    rows: Mutex<Rows>,
    queued: Notify,
    set_aside: Notify,
    /// Why the last request failed, if that is a fault that may pass.
    fault: watch::Sender<Option<KeeperFault>>,
    metrics: Metrics,
}

#[derive(Default)]
struct Rows {
    queue: Queue,
    rejected: Rejected,
}

impl Rows {
    fn len(&self) -> usize {
        self.queue.len() + self.rejected.len()
    }
}

impl Spool {
    pub fn start(keeper: Keeper, metrics: Metrics) -> Self {
        let shared = Arc::new(Shared {
            keeper,
            rows: Mutex::default(),
            queued: Notify::new(),
            set_aside: Notify::new(),
            fault: watch::Sender::default(),
            metrics,
        });
        tokio::spawn(shared.clone().send_queued());
        tokio::spawn(shared.clone().offer_rejected());
        Self(shared)
    }

    /// The result says when the row is stored or rejected. It has no sender if the row was dropped.
    pub(super) fn add(&self, closing: Closing) -> oneshot::Receiver<Result<(), KeeperFault>> {
        let (receipt, result) = oneshot::channel();
        match self.0.update(|rows| rows.queue.push(Pending { closing, receipt })) {
            None => self.0.queued.notify_one(),
            Some(Pending { closing, .. }) => {
                self.0.report_dropped(&closing, queue::CAPACITY, "wait for the keeper")
            }
        }
        result
    }

    /// Returns once the row is stored. After an error it stays here, but no longer says `answered`.
    pub(super) async fn store(&self, closing: Closing, deadline: Instant) -> Result<(), KeeperFault> {
        let (id, is_refusal) = (closing.row.id.clone(), closing.row.outcome == Ending::Refused);
        let (stored, mut faults) = (
            self.add(Closing { again: closing.again || Instant::now() > deadline + LATE, ..closing }),
            self.0.fault.subscribe(),
        );
        let stored = tokio::select! {
            biased;
            stored = stored => stored.ok(),
            // A refusal does not wait for a keeper that is gone.
            _ = faults.wait_for(Option::is_some), if is_refusal => None,
            () = sleep_until((Instant::now() + STORE_FAILOVER).min(deadline + LATE)) => None,
        };
        stored.unwrap_or_else(|| Err(self.fault().unwrap_or(KeeperFault::Silent))).inspect_err(|fault| {
            if !is_refusal {
                self.0.rows.lock().queue.mark_refused(&id, &fault.clone().into());
            }
        })
    }

    fn fault(&self) -> Option<KeeperFault> {
        self.0.fault.borrow().clone()
    }

    /// Whether a row of any of these requests waits here.
    pub(super) fn has_any(&self, closings: &[Closing]) -> bool {
        let ids: HashSet<_> = closings.iter().map(|closing| &*closing.row.id).collect();
        self.0.rows.lock().queue.ids().any(|id| ids.contains(id))
    }

    /// The rows that are not stored yet, rejected ones included.
    pub fn backlog(&self) -> usize {
        self.0.rows.lock().len()
    }

    /// Returns once only rejected rows are left, for which waiting is no use.
    pub async fn emptied(&self) {
        while self.0.rows.lock().queue.len() > 0 {
            sleep(Duration::from_millis(5)).await;
        }
    }
}

impl Shared {
    async fn send_queued(self: Arc<Self>) -> ! {
        loop {
            while self.rows.lock().queue.len() == 0 {
                self.queued.notified().await;
            }
            match KeeperRetry::CLOSING.run(|| self.send_batch()).await {
                Ok(()) => self.update(|rows| rows.queue.batch_stored()),
                Err(rejection) => self.set_aside_if_alone(rejection),
            }
            self.fault.send_if_modified(|fault| fault.take().is_some());
        }
    }

    async fn send_batch(&self) -> Result<(), KeeperFault> {
        let batch = self.rows.lock().queue.next_batch();
        self.keeper.close(batch).await.inspect_err(|fault| {
            if fault.is_permanent() {
                return;
            }
            self.rows.lock().queue.batch_failed(fault);
            if self.fault.send_replace(Some(fault.clone())).is_none() {
                tracing::warn!(cause = fault.detail(), "audit rows wait for the keeper");
            }
        })
    }

    /// Its reservation is not settled, so the keeper charges the worst case, as for any request that is
    /// never closed.
    fn set_aside_if_alone(&self, rejection: KeeperFault) {
        let dropped = self.update(|rows| {
            let Pending { mut closing, receipt } = rows.queue.batch_rejected()?;
            tracing::warn!(
                id = closing.row.id,
                cause = rejection.detail(),
                "set aside an audit row that was rejected"
            );
            if closing.row.outcome == Ending::Answered {
                closing.row.end(Some(&rejection.clone().into()));
            }
            let _ = receipt.send(Err(rejection));
            self.set_aside.notify_one();
            rows.rejected.push(closing)
        });
        if let Some(closing) = dropped {
            self.report_dropped(&closing, rejected::CAPACITY, "were rejected before it");
        }
    }

    /// A task of its own, so that no answer waits behind a rejected row.
    async fn offer_rejected(self: Arc<Self>) -> ! {
        loop {
            self.set_aside.notified().await;
            for delay in ROUND_DELAYS.build().take_while(|_| self.rows.lock().rejected.len() > 0) {
                sleep(jitter(delay)).await;
                self.offer_one_round().await;
            }
        }
    }

    async fn offer_one_round(&self) {
        let mut rejections = 0;
        while rejections < self.rows.lock().rejected.len().min(REJECTIONS_PER_ROUND) {
            let Some(closing) = self.rows.lock().rejected.first() else { return };
            let id = closing.row.id.clone();
            match self.keeper.close(vec![closing]).await {
                Ok(()) => {
                    tracing::info!(id, "the keeper took an audit row that it had rejected");
                    self.update(|rows| rows.rejected.remove_first());
                }
                Err(fault) => {
                    self.rows.lock().rejected.move_first_to_back();
                    if !fault.is_permanent() {
                        return;
                    }
                    rejections += 1;
                }
            }
        }
    }

    /// For every change in the number of rows, so that the gauge follows it.
    fn update<T>(&self, change: impl FnOnce(&mut Rows) -> T) -> T {
        let mut rows = self.rows.lock();
        let changed = change(&mut rows);
        self.metrics.audit_backlog.set(rows.len() as i64);
        changed
    }

    fn report_dropped(&self, closing: &Closing, others: usize, what_they_do: &str) {
        tracing::error!(
            id = closing.row.id,
            "dropped an audit row, since {others} of its server {what_they_do}"
        );
        self.metrics.audit_dropped.inc();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use futures::future::join_all;
    use tower::service_fn;
    use tower::util::BoxCloneSyncService;

    use super::*;
    use crate::domain::{Door, Mode, Row, Who};
    use crate::protocol::{KeeperRequest, KeeperResponse};

    /// A keeper that cannot read a row of the direct door until it is upgraded.
    #[derive(Default)]
    struct OlderKeeper {
        is_upgraded: AtomicBool,
        stored: Mutex<Vec<Closing>>,
    }

    fn start() -> (Spool, Arc<OlderKeeper>) {
        let older = Arc::<OlderKeeper>::default();
        let state = older.clone();
        let keeper = Keeper(BoxCloneSyncService::new(service_fn(move |request| {
            let KeeperRequest::Close(closings) = request else { panic!() };
            let has_new_value = closings.iter().any(|closing| closing.row.door == Door::Direct);
            if has_new_value && !state.is_upgraded.load(Ordering::Relaxed) {
                return std::future::ready(Err(KeeperFault::Invalid("unreadable".into())));
            }
            state.stored.lock().extend(closings);
            std::future::ready(Ok(KeeperResponse::Stored))
        })));
        (Spool::start(keeper, Metrics::new().unwrap()), older)
    }

    fn closing(server: &str, door: Door) -> Closing {
        let who = Who::from_subject(&format!("n.n.{server}")).unwrap();
        Row::new(who, door, Mode::Auto).into()
    }

    #[tokio::test(start_paused = true)]
    async fn just_the_unreadable_rows_of_a_batch_are_set_aside_wherever_they_stand() {
        const ROWS: usize = 7;
        for unreadable in 0..1_u32 << ROWS {
            let (spool, keeper) = start();
            let doors =
                (0..ROWS).map(|row| if unreadable >> row & 1 == 1 { Door::Direct } else { Door::Task });
            let results = join_all(doors.clone().map(|door| spool.add(closing("docs", door)))).await;
            assert!(
                results
                    .into_iter()
                    .zip(doors)
                    .all(|(result, door)| result.unwrap().is_ok() == (door == Door::Task))
            );
            spool.emptied().await;
            assert_eq!((spool.backlog(), spool.fault()), (unreadable.count_ones() as usize, None));

            keeper.is_upgraded.store(true, Ordering::Relaxed);
            sleep(Duration::from_secs(2)).await;
            assert_eq!((spool.backlog(), keeper.stored.lock().len()), (0, ROWS));
            assert!(keeper.stored.lock().iter().all(|closing| closing.again || unreadable == 0));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn rejected_rows_are_bounded_for_each_server_and_still_offered_after_a_long_time() {
        let (spool, keeper) = start();
        join_all((0..rejected::CAPACITY + 3).map(|_| spool.add(closing("flood", Door::Direct)))).await;
        assert!(spool.add(closing("calm", Door::Direct)).await.unwrap().is_err());
        assert_eq!((spool.backlog(), spool.0.metrics.audit_dropped.get()), (rejected::CAPACITY + 1, 3));

        sleep(Duration::from_hours(1)).await;
        keeper.is_upgraded.store(true, Ordering::Relaxed);
        sleep(Duration::from_secs(91)).await;
        assert_eq!((spool.backlog(), keeper.stored.lock().len()), (0, rejected::CAPACITY + 1));
    }
}
