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
                if in_charge.send_if_modified(|in_charge| std::mem::replace(in_charge, is_first) != is_first) {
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
}
