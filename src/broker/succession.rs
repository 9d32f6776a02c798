//! Which of several keepers takes the orders: the one that has waited longest.
//!
//! This only saves work. Two that both believe themselves in charge still cannot overspend, but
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

const SUBJECT: &str = "sluice.keepers";
const BEAT: Duration = Duration::from_millis(250);
const SILENCE: Duration = Duration::from_millis(1200);

/// When it began to wait, and a tie-break.
type Rank = (Timestamp, u64);

#[derive(Clone)]
pub(super) struct Succession(Arc<Mutex<Rank>>);

impl Succession {
    pub(super) async fn join(
        client: Client,
        in_charge: watch::Sender<bool>,
        stop: CancellationToken,
        tasks: &TaskTracker,
    ) -> anyhow::Result<Self> {
        let succession = Self(Arc::new(Mutex::new((Timestamp::now(), rand::random()))));
        let (own, mut others) = (succession.0.clone(), client.subscribe(SUBJECT).await?);
        tasks.spawn(async move {
            let (mut beats, mut heard) = (interval(BEAT), Heard::default());
            let mut role = Role::new(Instant::now());
            beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                let rank = *own.lock();
                tokio::select! {
                    () = stop.cancelled() => return,
                    _ = beats.tick() => if is_connected(&client) {
                        let _ = client.publish(SUBJECT, encode(&rank)).await;
                    },
                    Some(beat) = others.next() => {
                        let other = serde_json::from_slice::<Rank>(&beat.payload).ok().filter(|other| other.1 != rank.1);
                        other.into_iter().for_each(|other| heard.note(other, Instant::now()));
                    }
                }
                let is_first = heard.all_are_behind(rank, Instant::now());
                in_charge.send_if_modified(|in_charge| std::mem::replace(in_charge, is_first) != is_first);
                if role.has_settled(is_connected(&client).then_some(is_first), Instant::now()) {
                    tracing::info!("this keeper is {}", if is_first { "in charge" } else { "standing by" });
                }
            }
        });
        Ok(succession)
    }

    /// Goes to the end of the line, in case another keeper can reach the store.
    pub(super) fn stand_back(&self) {
        self.0.lock().0 = Timestamp::now();
    }
}

/// The other keepers. Only the last word of each counts, so one that stands back is relieved at once.
#[derive(Default)]
struct Heard(HashMap<u64, (Rank, Instant)>);

impl Heard {
    fn note(&mut self, rank: Rank, now: Instant) {
        self.0.insert(rank.1, (rank, now));
    }

    fn all_are_behind(&mut self, own: Rank, now: Instant) -> bool {
        self.0.retain(|_, (_, heard)| now - *heard <= SILENCE);
        self.0.values().all(|(other, _)| *other > own)
    }
}

/// While the store fails, keepers pass the charge around, and a line for each pass would bury the cause.
struct Role {
    /// `None` without a broker.
    in_charge: Option<bool>,
    since: Instant,
    logged: Option<bool>,
}

impl Role {
    fn new(now: Instant) -> Self {
        Self { in_charge: None, since: now, logged: None }
    }

    /// True once for each new role that lasts.
    fn has_settled(&mut self, in_charge: Option<bool>, now: Instant) -> bool {
        if std::mem::replace(&mut self.in_charge, in_charge) != in_charge {
            self.since = now;
        }
        now - self.since >= SILENCE && in_charge.is_some_and(|role| self.logged.replace(role) != Some(role))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_elder_is_succeeded_when_it_stands_back_or_falls_silent() {
        let (mut heard, now, own) = (Heard::default(), Instant::now(), (Timestamp::now(), 1));
        heard.note((Timestamp::MIN, 2), now);
        assert!(!heard.all_are_behind(own, now));
        heard.note((Timestamp::MAX, 2), now);
        assert!(heard.all_are_behind(own, now));

        heard.note((Timestamp::MIN, 3), now);
        assert!(!heard.all_are_behind(own, now + SILENCE));
        assert!(heard.all_are_behind(own, now + SILENCE + BEAT));
    }

    #[test]
    fn a_role_is_logged_once_it_has_lasted_with_a_broker() {
        let start = Instant::now();
        let mut role = Role::new(start);
        let mut after = |beats, in_charge| role.has_settled(in_charge, start + BEAT * beats);
        assert!(!after(10, None));
        assert!((11..30).all(|beat| !after(beat, Some(beat % 4 < 2))));
        assert_eq!((30..50).filter(|beat| after(*beat, Some(false))).count(), 1);
        assert_eq!((50..70).filter(|beat| after(*beat, Some(true))).count(), 1);
    }
}
