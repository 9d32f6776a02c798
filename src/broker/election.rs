//! Elects the keeper that takes the requests: the one that has waited longest.
//!
//! This only saves work. Two that both believe that they lead still cannot overspend, but
//! they would keep losing races for the log, and the busier could starve the other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Client;
use futures::StreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{encode, is_connected};
use crate::protocol::subjects::ELECTION;

const HEARTBEAT: Duration = Duration::from_millis(250);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(1200);

/// When it began to wait, and a tie-break.
type Rank = (Timestamp, u64);

#[derive(Clone)]
pub(super) struct Election(Arc<Mutex<Rank>>);

impl Election {
    pub(super) async fn join(
        client: Client,
        is_leader: watch::Sender<bool>,
        stop: CancellationToken,
        tasks: &TaskTracker,
    ) -> anyhow::Result<Self> {
        let election = Self(Arc::new(Mutex::new((Timestamp::now(), rand::random()))));
        let (own, mut others) = (election.0.clone(), client.subscribe(ELECTION).await?);
        tasks.spawn(async move {
            let (mut heartbeats, mut peers) = (interval(HEARTBEAT), Peers::default());
            let mut role = Role::new(Instant::now());
            heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                let rank = *own.lock();
                tokio::select! {
                    () = stop.cancelled() => return,
                    _ = heartbeats.tick() => if is_connected(&client) {
                        let _ = client.publish(ELECTION, encode(&rank)).await;
                    },
                    Some(heartbeat) = others.next() => {
                        let other = serde_json::from_slice::<Rank>(&heartbeat.payload).ok().filter(|other| other.1 != rank.1);
                        other.into_iter().for_each(|other| peers.note(other, Instant::now()));
                    }
                }
                let is_first = peers.all_are_behind(rank, Instant::now());
                is_leader.send_if_modified(|is_leader| std::mem::replace(is_leader, is_first) != is_first);
                if role.has_settled(is_connected(&client).then_some(is_first), Instant::now()) {
                    tracing::info!("this keeper is {}", if is_first { "the leader" } else { "on standby" });
                }
            }
        });
        Ok(election)
    }

    /// Goes to the back of the queue, in case another keeper can reach the store.
    pub(super) fn step_down(&self) {
        self.0.lock().0 = Timestamp::now();
    }
}

/// The other keepers. Only the last heartbeat of each counts, so one that steps down is replaced at once.
#[derive(Default)]
struct Peers(HashMap<u64, (Rank, Instant)>);

impl Peers {
    fn note(&mut self, rank: Rank, now: Instant) {
        self.0.insert(rank.1, (rank, now));
    }

    fn all_are_behind(&mut self, own: Rank, now: Instant) -> bool {
        self.0.retain(|_, (_, seen)| now - *seen <= HEARTBEAT_TIMEOUT);
        self.0.values().all(|(other, _)| *other > own)
    }
}

/// While the store fails, keepers pass the lead around, and a line for each change would bury the cause.
struct Role {
    /// `None` without a broker.
    is_leader: Option<bool>,
    since: Instant,
    logged: Option<bool>,
}

impl Role {
    fn new(now: Instant) -> Self {
        Self { is_leader: None, since: now, logged: None }
    }

    /// True once for each new role that lasts.
    fn has_settled(&mut self, is_leader: Option<bool>, now: Instant) -> bool {
        if std::mem::replace(&mut self.is_leader, is_leader) != is_leader {
            self.since = now;
        }
        now - self.since >= HEARTBEAT_TIMEOUT
            && is_leader.is_some_and(|role| self.logged.replace(role) != Some(role))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leader_is_replaced_when_it_steps_down_or_falls_silent() {
        let (mut peers, now, own) = (Peers::default(), Instant::now(), (Timestamp::now(), 1));
        peers.note((Timestamp::MIN, 2), now);
        assert!(!peers.all_are_behind(own, now));
        peers.note((Timestamp::MAX, 2), now);
        assert!(peers.all_are_behind(own, now));

        peers.note((Timestamp::MIN, 3), now);
        assert!(!peers.all_are_behind(own, now + HEARTBEAT_TIMEOUT));
        assert!(peers.all_are_behind(own, now + HEARTBEAT_TIMEOUT + HEARTBEAT));
    }

    #[test]
    fn a_role_is_logged_once_it_has_lasted_with_a_broker() {
        let start = Instant::now();
        let mut role = Role::new(start);
        let mut after = |heartbeats, is_leader| role.has_settled(is_leader, start + HEARTBEAT * heartbeats);
        assert!(!after(10, None));
        assert!((11..30).all(|heartbeat| !after(heartbeat, Some(heartbeat % 4 < 2))));
        assert_eq!((30..50).filter(|heartbeat| after(*heartbeat, Some(false))).count(), 1);
        assert_eq!((50..70).filter(|heartbeat| after(*heartbeat, Some(true))).count(), 1);
    }
}
