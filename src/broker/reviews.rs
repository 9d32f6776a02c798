//! A console's side: it holds every review that is offered, for as long as the pipeline wants it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::{Client, Subject};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::serve::{AckError, JobMemory, confirm, read_offer, sender};
use super::{FIRST, HEARTBEAT, JobStatus, is_connected};
use crate::config::CONSOLE_APPROVER;
use crate::domain::Name;
use crate::protocol::subjects::{CONSOLES, JobKind};
use crate::protocol::{Decision, Offer, Workers};
use crate::telemetry::JobReply;

/// Showing a review spends nothing, so a slow pipeline is given a few heartbeats.
const MAX_MISSED_HEARTBEATS: u32 = 3;
const CONNECTION_CHECK: Duration = Duration::from_millis(200);

/// A person's decision, which counts only once the pipeline has accepted it.
pub struct PendingDecision {
    pub decision: Decision,
    /// Dropped if the deadline or a shutdown comes first, and then the pipeline may have had the decision.
    pub ack: oneshot::Sender<Result<(), AckError>>,
}

impl JobReply for PendingDecision {
    const KIND: &str = Decision::KIND;

    fn outcomes() -> Vec<&'static str> {
        Decision::outcomes()
    }

    fn outcome(&self) -> Result<&'static str, &'static str> {
        self.decision.outcome()
    }
}

/// Offers each review to `inbox` until `stop`. An offer is `orphaned` if any console had it before.
pub async fn serve_reviews(
    client: Client,
    inbox: Workers<PendingDecision>,
    memory: JobMemory,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let name = Name::nearest(CONSOLE_APPROVER);
    let mut offers = client.subscribe(JobKind::Review.subject(&name, "*.*.*")).await?;
    let held = Arc::new(Mutex::new(BTreeSet::new()));
    tokio::spawn(stop.clone().run_until_cancelled_owned(announce(client.clone())));
    tokio::spawn(async move {
        while let Some(Some(message)) = stop.run_until_cancelled(offers.next()).await {
            // Another console's arrival repeats the offers that this one has.
            if message.reply.as_ref().is_some_and(|subject| held.lock().contains(subject)) {
                continue;
            }
            let Some((who, reply_to)) = sender(&message) else { continue };
            // One that is not taken is offered again.
            let Some(permit) = memory.try_take(&who, &message) else { continue };
            let Some(offer) = read_offer(&name, who, message) else { continue };
            held.lock().insert(reply_to.clone());
            let (client, inbox, held, stop) = (client.clone(), inbox.clone(), held.clone(), stop.clone());
            tokio::spawn(async move {
                stop.run_until_cancelled(timeout_at(offer.deadline, hold(&client, &reply_to, offer, inbox)))
                    .await;
                held.lock().remove(&reply_to);
                drop(permit);
            });
        }
    });
    Ok(())
}

/// After each connection, since offers that were made meanwhile have been missed.
async fn announce(client: Client) -> ! {
    let mut announced = None;
    loop {
        let connection = Some(client.statistics().connects.load(Ordering::Relaxed));
        if connection != announced
            && is_connected(&client)
            && client.publish(CONSOLES, "".into()).await.is_ok()
        {
            announced = connection;
        }
        sleep(CONNECTION_CHECK).await;
    }
}

async fn hold(client: &Client, reply_to: &Subject, mut offer: Offer, inbox: Workers<PendingDecision>) {
    let Ok(headers) = confirm(client, reply_to, &JobStatus::Working).await else { return };
    offer.orphaned = headers.get(FIRST).is_none();
    loop {
        let PendingDecision { decision, ack } = tokio::select! {
            Ok(pending) = inbox.clone().oneshot(offer.clone()) => pending,
            () = send_heartbeats(client, reply_to) => return,
        };
        // A decision that was sent to a frozen pipeline, or into a dead connection, would count later.
        let confirmed = match confirm(client, reply_to, &JobStatus::Working).await {
            Ok(_) => confirm(client, reply_to, &decision).await.map(drop),
            Err(why) => Err(why),
        };
        let _ = ack.send(confirmed);
        if matches!(confirmed, Ok(()) | Err(AckError::Ended)) {
            return;
        }
        offer.orphaned = true;
    }
}

/// Returns once the pipeline no longer wants the review.
async fn send_heartbeats(client: &Client, reply_to: &Subject) {
    let mut missed = 0;
    while missed < MAX_MISSED_HEARTBEATS {
        // Reviews that arrived together must not send their heartbeats together.
        sleep(HEARTBEAT.mul_f64(rand::random_range(0.8..1.0))).await;
        missed = match confirm(client, reply_to, &JobStatus::Working).await {
            Ok(_) => 0,
            Err(AckError::Ended) => return,
            Err(_) => missed + 1,
        };
    }
}
