//! How long each kind of request to the keeper is repeated. Repeating one is always safe.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use tokio::time::Instant;

use super::backoff::{doubling, jitter};
use crate::protocol::KeeperFault;

/// A keeper that is gone is replaced in this time.
const KEEPER_FAILOVER: Duration = Duration::from_secs(3);
/// JetStream elects a new leader in this time.
pub const STORE_FAILOVER: Duration = Duration::from_secs(15);
/// How long after its deadline a request may wait for its row. One that closes later than that was
/// frozen, and may count as lost already.
pub const LATE: Duration = Duration::from_secs(1);

/// For each fault, the time since the first try after which it is final.
#[derive(Clone, Copy)]
pub struct KeeperRetry {
    delays: ExponentialBuilder,
    has_jitter: bool,
    /// There is no broker, or no keeper.
    absent: Duration,
    /// The keeper does not answer, or cannot use its store.
    failing: Duration,
    overloaded: Duration,
    /// The store needs an operator.
    unattended: Duration,
}

impl KeeperRetry {
    /// An overload is not waited out, since that would only add to it.
    pub const ADMISSION: Self = Self {
        delays: doubling(Duration::from_millis(20), Duration::from_millis(250)),
        has_jitter: true,
        absent: KEEPER_FAILOVER,
        failing: STORE_FAILOVER,
        overloaded: Duration::ZERO,
        unattended: Duration::ZERO,
    };

    /// Nothing takes over from a SQLite file that fails.
    pub const EMBEDDED_ADMISSION: Self = Self { failing: Duration::ZERO, ..Self::ADMISSION };

    /// Rows wait for as long as it takes, unless they are rejected.
    pub const CLOSING: Self = Self {
        delays: doubling(Duration::from_millis(20), Duration::from_millis(500)),
        has_jitter: false,
        absent: Duration::MAX,
        failing: Duration::MAX,
        overloaded: Duration::MAX,
        unattended: Duration::MAX,
    };

    /// A stop must not fail because a keeper or a NATS node is being replaced just then.
    pub const OPERATOR: Self = Self {
        delays: doubling(Duration::from_millis(100), Duration::from_millis(100)),
        has_jitter: false,
        absent: KEEPER_FAILOVER,
        failing: Duration::from_secs(20),
        overloaded: Duration::from_secs(20),
        unattended: Duration::ZERO,
    };

    /// Returns the first success, or the first fault that is final.
    pub async fn run<T, Try>(self, try_once: impl FnMut() -> Try) -> Result<T, KeeperFault>
    where
        Try: Future<Output = Result<T, KeeperFault>>,
    {
        let delays =
            self.delays.build().map(move |delay| if self.has_jitter { jitter(delay) } else { delay });
        let began = Instant::now();
        try_once.retry(delays).when(|fault| began.elapsed() < self.limit(fault)).await
    }

    pub fn limit(&self, fault: &KeeperFault) -> Duration {
        match fault {
            KeeperFault::BrokerDown | KeeperFault::Absent => self.absent,
            KeeperFault::Silent | KeeperFault::Store(_) => self.failing,
            KeeperFault::Overloaded => self.overloaded,
            KeeperFault::StoreFull | KeeperFault::StoreLost => self.unattended,
            // The same request would get the same answer.
            KeeperFault::Invalid(_) => Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_fault_is_retried_for_its_own_time() {
        for (retry, fault, seconds) in [
            (KeeperRetry::ADMISSION, KeeperFault::Absent, 3),
            (KeeperRetry::ADMISSION, KeeperFault::Silent, 15),
            (KeeperRetry::ADMISSION, KeeperFault::Overloaded, 0),
            (KeeperRetry::EMBEDDED_ADMISSION, KeeperFault::Store(String::new()), 0),
            (KeeperRetry::OPERATOR, KeeperFault::BrokerDown, 3),
            (KeeperRetry::OPERATOR, KeeperFault::Overloaded, 20),
            (KeeperRetry::OPERATOR, KeeperFault::Invalid(String::new()), 0),
        ] {
            let began = Instant::now();
            assert_eq!(retry.run(async || Err::<(), _>(fault.clone())).await, Err(fault.clone()));
            assert_eq!(began.elapsed().as_secs(), seconds, "{fault:?}");
        }
    }
}
