//! Which of several keepers takes the orders: the one that has waited longest.
//!
//! This only saves work. Two that both believe themselves in charge still cannot overspend, but
//! they would keep losing races for the log, and the busier could starve the other.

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
            let (mut beats, mut elder_heard) = (interval(BEAT), None::<Instant>);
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
                        if other.is_some_and(|other| other < rank) {
                            elder_heard = Some(Instant::now());
                        }
                    }
                }
                let is_first = elder_heard.is_none_or(|heard| heard.elapsed() > SILENCE);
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
