//! Elects the keeper that takes the requests: the one that has waited longest.
//!
//! This only saves work. Two that both believe that they lead still cannot overspend, but
//! they would keep losing races for the log, and the busier could starve the other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, Subscriber};
use futures::StreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::{encode, is_connected};
use crate::domain::Name;
use crate::protocol::subjects::ELECTION;
use crate::protocol::{Keeper, KeeperFault};

const HEARTBEAT: Duration = Duration::from_millis(250);
/// Until a few have come back.
const FIRST_HEARTBEATS: Duration = Duration::from_millis(25);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(1200);

/// When it began to wait, and a tie-break.
type Rank = (Timestamp, u64);

#[derive(Clone)]
pub struct Election {
    /// Of this keeper, for as long as its process lives.
    pub(super) id: Name,
    standing: Arc<Mutex<Standing>>,
    is_leader: watch::Receiver<bool>,
}

struct Standing {
    rank: Rank,
    /// The rank of the last in the queue.
    last: Timestamp,
    /// When the broker last returned a heartbeat of its own, with no freeze or cut before it.
    in_touch: Option<Instant>,
}

impl Election {
    pub async fn join(client: Client, stop: CancellationToken, tasks: &TaskTracker) -> anyhow::Result<Self> {
        let (rank, (leads, is_leader)) = ((Timestamp::now(), rand::random()), watch::channel(false));
        let standing = Arc::new(Mutex::new(Standing { rank, last: rank.0, in_touch: None }));
        let heard = client.subscribe(ELECTION).await?;
        let election = Self { id: Name::nearest(&format!("{:016x}", rank.1)), standing, is_leader };
        let own = election.clone();
        tasks.spawn(async move {
            stop.run_until_cancelled(own.take_part(&client, heard, &leads)).await;
            leads.send_replace(false);
            // So that the next need not wait for this one to fall silent.
            if is_connected(&client) {
                let _ = client.publish(ELECTION, encode(&(Timestamp::MAX, rank.1))).await;
            }
        });
        Ok(election)
    }

    pub fn leadership(&self) -> watch::Receiver<bool> {
        self.is_leader.clone()
    }

    /// `keeper`, which goes to the back of the queue when its store fails, in case another can reach it.
    pub fn stepping_down(&self, keeper: Keeper) -> Keeper {
        let standing = self.standing.clone();
        Keeper(BoxCloneSyncService::new(keeper.0.map_err(move |fault| {
            if matches!(fault, KeeperFault::Store(_)) {
                let mut standing = standing.lock();
                // The clocks of keepers may differ.
                let behind_all = standing.last.checked_add(Duration::from_nanos(1)).unwrap_or(standing.last);
                standing.rank.0 = Timestamp::now().max(behind_all);
            }
            fault
        })))
    }

    /// What reaches a keeper as it wakes from a freeze, or from a cut, may long have gone to another.
    pub(super) fn leads_for_certain(&self) -> bool {
        *self.is_leader.borrow()
            && self.standing.lock().in_touch.is_some_and(|when| when.elapsed() < HEARTBEAT_TIMEOUT)
    }

    async fn take_part(&self, client: &Client, mut heard: Subscriber, leads: &watch::Sender<bool>) -> ! {
        let (mut peers, mut role) = (Peers::default(), Role::new(Instant::now()));
        let (mut next_beat, mut echoes) = (Instant::now(), Echoes::default());
        loop {
            let rank = self.standing.lock().rank;
            tokio::select! {
                () = sleep_until(next_beat) => {
                    next_beat = Instant::now() + if echoes.is_steady() { HEARTBEAT } else { FIRST_HEARTBEATS };
                    if is_connected(client) {
                        let _ = client.publish(ELECTION, encode(&rank)).await;
                    }
                }
                Some(heartbeat) = heard.next() => match serde_json::from_slice::<Rank>(&heartbeat.payload) {
                    Ok(other) if other.1 == rank.1 => self.standing.lock().in_touch = echoes.note(Instant::now()),
                    // A newcomer hears of this one before it would take the lead.
                    Ok(other) if peers.note(other, Instant::now()) => next_beat = Instant::now(),
                    _ => {}
                }
            }
            self.standing.lock().last = peers.last().unwrap_or(rank.0);
            let is_first =
                peers.all_are_behind(rank, Instant::now()) && (*leads.borrow() || echoes.is_steady());
            leads.send_if_modified(|leads| std::mem::replace(leads, is_first) != is_first);
            if role.has_settled(is_connected(client).then_some(is_first), Instant::now()) {
                tracing::info!("this keeper is {}", if is_first { "the leader" } else { "on standby" });
            }
        }
    }
}

/// A keeper's own heartbeats, as the broker returns them: the first and the last since a gap.
#[derive(Default)]
struct Echoes(Option<(Instant, Instant)>);

impl Echoes {
    /// Returns `now` if they have been steady.
    fn note(&mut self, now: Instant) -> Option<Instant> {
        let unbroken = self.0.filter(|(_, last)| now - *last < HEARTBEAT_TIMEOUT);
        self.0 = Some((unbroken.map_or(now, |(first, _)| first), now));
        self.is_steady().then_some(now)
    }

    /// Whether the others have had time to be heard, and what was held up has been read.
    fn is_steady(&self) -> bool {
        self.0.is_some_and(|(first, last)| {
            last - first >= 2 * FIRST_HEARTBEATS && last.elapsed() < HEARTBEAT_TIMEOUT
        })
    }
}

/// The other keepers. Only the last heartbeat of each counts, so one that steps down is replaced at once.
#[derive(Default)]
struct Peers(HashMap<u64, (Rank, Instant)>);

impl Peers {
    /// Says whether it is new.
    fn note(&mut self, rank: Rank, now: Instant) -> bool {
        self.0.insert(rank.1, (rank, now)).is_none()
    }

    /// Of those that are not leaving.
    fn last(&self) -> Option<Timestamp> {
        self.0.values().map(|((since, _), _)| *since).filter(|since| *since < Timestamp::MAX).max()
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
