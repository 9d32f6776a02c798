//! The sidecar's side: offers a job until a worker gives a final reply. The caller holds the
//! deadline, and withdraws the job by dropping the future.

use std::time::Duration;

use async_nats::client::PublishErrorKind;
use async_nats::{Client, HeaderMap, StatusCode};
use futures::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use super::{BEAT, Kind, Status, TRACEPARENT, Wanted, encode, is_connected};
use crate::mcp::json::Object;
use crate::sampling::{Offer, Undelivered, Workers};

/// The silence after which a worker that took a job is given up on.
const SILENCE: Duration = Duration::from_secs(6);
/// How long a missing worker or broker is waited for, which covers a restart.
const PATIENCE: Duration = Duration::from_secs(3);

/// The workers of one kind, as a service.
pub fn workers<Reply: DeserializeOwned + Send + 'static>(client: Client, kind: Kind) -> Workers<Reply> {
    Workers::new(tower::service_fn(move |offer| deliver(client.clone(), kind, offer)))
}

/// Whether anyone listens for such jobs. The offer is never confirmed, so no worker spends on it.
pub async fn is_served(client: &Client, kind: Kind, mut offer: Offer) -> Result<bool, Undelivered> {
    let reply_subject = kind.reply_subject(&offer.to, &offer.job.who);
    let mut replies = client.subscribe(reply_subject.clone()).await.map_err(|_| Undelivered::BrokerDown)?;
    publish(client, kind, &mut offer, reply_subject).await?;
    let first = timeout(BEAT, replies.next()).await.ok().flatten();
    Ok(first.is_some_and(|message| message.status != Some(StatusCode::NO_RESPONDERS)))
}

enum Round<Reply> {
    Final(Reply),
    /// Busy or silent. Nothing was spent, so offering again is free.
    Untaken,
    Absent(Undelivered),
}

async fn deliver<Reply: DeserializeOwned>(
    client: Client,
    kind: Kind,
    mut offer: Offer,
) -> Result<Reply, Undelivered> {
    let mut absent_since = None;
    let mut pause = Duration::from_millis(20);
    loop {
        match offer_once(&client, kind, &mut offer).await? {
            Round::Final(reply) => return Ok(reply),
            Round::Untaken => absent_since = None,
            Round::Absent(why)
                if !offer.orphaned && absent_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE =>
            {
                return Err(why);
            }
            Round::Absent(_) => {}
        }
        sleep(pause.mul_f64(rand::random_range(0.5..1.5))).await;
        pause = (pause * 2).min(Duration::from_millis(500));
    }
}

/// Each offer has a reply subject of its own. Once that is unsubscribed, a late worker meets no
/// responders, and so starts nothing.
async fn offer_once<Reply: DeserializeOwned>(
    client: &Client,
    kind: Kind,
    offer: &mut Offer,
) -> Result<Round<Reply>, Undelivered> {
    // The client would hold the job, and send it after reconnecting.
    if !is_connected(client) {
        return Ok(Round::Absent(Undelivered::BrokerDown));
    }
    let reply_subject = kind.reply_subject(&offer.to, &offer.job.who);
    let mut replies = client.subscribe(reply_subject.clone()).await.map_err(|_| Undelivered::BrokerDown)?;
    publish(client, kind, offer, reply_subject).await?;

    let mut taken = false;
    while let Ok(Some(message)) = timeout(if taken { SILENCE } else { BEAT }, replies.next()).await {
        if message.status == Some(StatusCode::NO_RESPONDERS) {
            return Ok(Round::Absent(Undelivered::NoWorker));
        }
        let reply = Object::or_empty(str::from_utf8(&message.payload).ok());
        let last = match reply.get("status").and_then(|_| serde_json::from_str(reply.text()).ok()) {
            // Workers outside a queue group all see the offer, and one may be full.
            Some(Status::Busy) if taken => continue,
            Some(Status::Busy) => return Ok(Round::Untaken),
            Some(Status::Working) => None,
            Some(Status::TooLarge) => Some(Err(Undelivered::TooLarge(client.max_payload()))),
            // A stream whose subjects cover the job's acknowledges it, and is no worker.
            None if reply.get("stream").is_some() && reply.get("seq").is_some() => continue,
            None => Some(serde_json::from_str(reply.text()).map_err(|_| Undelivered::Malformed)),
        };
        taken = true;
        offer.taken.set();
        if let Some(subject) = message.reply.clone() {
            let _ = client.publish(subject, encode(&Wanted { ok: !matches!(last, Some(Err(_))) })).await;
        }
        if let Some(last) = last {
            return last.map(Round::Final);
        }
    }
    if taken { Err(Undelivered::Lost) } else { Ok(Round::Untaken) }
}

async fn publish(
    client: &Client,
    kind: Kind,
    offer: &mut Offer,
    reply_subject: String,
) -> Result<(), Undelivered> {
    offer.job.timeout_ms = offer.deadline.saturating_duration_since(Instant::now()).as_millis() as u64;
    let mut headers = HeaderMap::new();
    if let Some(traceparent) = &offer.traceparent {
        headers.insert(TRACEPARENT, traceparent.as_str());
    }
    let subject = kind.subject(&offer.to, &offer.job.who);
    let sent =
        client.publish_with_reply_and_headers(subject, reply_subject, headers, encode(&offer.job)).await;
    sent.map_err(|error| match error.kind() {
        PublishErrorKind::MaxPayloadExceeded => Undelivered::TooLarge(client.max_payload()),
        _ => Undelivered::BrokerDown,
    })
}
