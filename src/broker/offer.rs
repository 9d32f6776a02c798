//! The pipeline's side: offers a job until a worker gives a final reply. The caller holds the
//! deadline, and withdraws the job by dropping the future.

use std::time::Duration;

use async_nats::client::PublishErrorKind;
use async_nats::{Client, HeaderMap, Message, StatusCode, Subscriber};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::future::select_all;
use futures::{Stream, StreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::backlog::{Backlog, OfferPermit};
use super::hedge::{self, Suspects};
use super::{Ack, FIRST, HEARTBEAT, JobStatus, TRACEPARENT, encode, is_connected};
use crate::config::CONSOLE_APPROVER;
use crate::limits::backoff::{doubling, jitter};
use crate::mcp::json::Object;
use crate::protocol::subjects::{CONSOLES, JobKind, is_workers_inbox};
use crate::protocol::{Decision, Offer, Undelivered, Workers};

/// The silence after which a worker that took a job is given up on.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(6);
/// How long a missing worker or broker is waited for, which covers a restart.
const ABSENT_TIMEOUT: Duration = Duration::from_secs(3);
const DELAYS: ExponentialBuilder = doubling(Duration::from_millis(20), Duration::from_millis(500));
/// A console that connects says so. Offering to none this often only covers an announcement that was missed.
const CONSOLE_DELAYS: ExponentialBuilder = doubling(HEARTBEAT, Duration::from_secs(15));
/// The time over which the waiting reviews are sent to a console that has connected.
const SPREAD: Duration = Duration::from_millis(1200);

/// The workers of one kind, as a service.
pub fn workers<Reply: DeserializeOwned + Send + 'static>(client: Client, kind: JobKind) -> Workers<Reply> {
    let (backlog, suspects) = (Backlog::default(), Suspects::default());
    Workers::new(tower::service_fn(move |offer| {
        deliver(client.clone(), kind, offer, ConsoleArrivals(None), backlog.clone(), suspects.clone())
    }))
}

/// The same for approvers, among whom each console that connects is offered every review again.
pub async fn approvers(client: Client) -> anyhow::Result<Workers<Decision>> {
    let (mut announcements, (arrived, arrivals)) = (client.subscribe(CONSOLES).await?, watch::channel(()));
    tokio::spawn(async move { while announcements.next().await.is_some() && arrived.send(()).is_ok() {} });
    let (backlog, suspects) = (Backlog::default(), Suspects::default());
    Ok(Workers::new(tower::service_fn(move |offer: Offer| {
        let arrivals = ConsoleArrivals((&*offer.to == CONSOLE_APPROVER).then(|| arrivals.clone()));
        deliver(client.clone(), JobKind::Review, offer, arrivals, backlog.clone(), suspects.clone())
    })))
}

/// Of consoles, for a job that is theirs.
struct ConsoleArrivals(Option<watch::Receiver<()>>);

impl ConsoleArrivals {
    /// Call it before an offer, which reaches all that have arrived so far.
    fn forget(&mut self) {
        self.0.iter_mut().for_each(watch::Receiver::mark_unchanged);
    }

    /// When to offer the job to the next console that arrives.
    async fn next(&mut self) -> Instant {
        if let Some(arrivals) = &mut self.0
            && arrivals.changed().await.is_ok()
        {
            return Instant::now() + SPREAD.mul_f64(rand::random());
        }
        std::future::pending().await
    }
}

/// Whether anyone listens for such jobs. The offer is never confirmed, so no worker spends on it.
pub async fn is_served(client: &Client, kind: JobKind, mut offer: Offer) -> Result<bool, Undelivered> {
    let first = first_reply(client, kind, &mut offer).await?;
    Ok(first.is_some_and(|first| first.message.status != Some(StatusCode::NO_RESPONDERS)))
}

struct FirstReply {
    message: Message,
    /// Of the copy that it is for. The other copies are withdrawn.
    rest: Subscriber,
    copy: usize,
}

/// Offers the job again and again, each under a reply subject of its own, so that one worker at most
/// is told to start.
async fn first_reply(
    client: &Client,
    kind: JobKind,
    offer: &mut Offer,
) -> Result<Option<FirstReply>, Undelivered> {
    let (mut subscriptions, give_up) = (Vec::new(), Instant::now() + HEARTBEAT);
    for copy in 1..=hedge::MAX_COPIES {
        let reply_subject = kind.reply_subject(&offer.to, &offer.job.who);
        subscriptions
            .push(client.subscribe(reply_subject.clone()).await.map_err(|_| Undelivered::BrokerDown)?);
        publish(client, kind, offer, reply_subject).await?;
        let until = if copy < hedge::MAX_COPIES { Instant::now() + hedge::DELAY } else { give_up };
        let first = timeout_at(until, select_all(subscriptions.iter_mut().map(StreamExt::next))).await;
        if let Some((Some(message), copy)) = first.ok().map(|(message, copy, _)| (message, copy)) {
            return Ok(Some(FirstReply { message, rest: subscriptions.swap_remove(copy), copy }));
        }
    }
    Ok(None)
}

enum Round<Reply> {
    Final(Reply),
    /// Nothing was spent, so offering again is free.
    Untaken {
        is_busy: bool,
    },
    Absent(Undelivered),
}

async fn deliver<Reply: DeserializeOwned>(
    client: Client,
    kind: JobKind,
    mut offer: Offer,
    mut arrivals: ConsoleArrivals,
    backlog: Backlog,
    suspects: Suspects,
) -> Result<Reply, Undelivered> {
    let (mut absent_since, mut permit, mut silent_rounds, mut was_silent) = (None, None, 0, false);
    let (mut delays, mut console_delays) = (DELAYS.build().peekable(), CONSOLE_DELAYS.build());
    loop {
        // Every console gets each review, so a silent one is in nobody's way.
        let hedges = arrivals.0.is_none() && (was_silent || suspects.has(&offer.to));
        let hedge = hedges.then_some(&suspects);
        let round = offer_once(&client, kind, &mut offer, &mut arrivals, &mut permit, hedge).await?;
        let is_silent = matches!(round, Round::Untaken { is_busy: false });
        silent_rounds += u32::from(is_silent);
        // Only once, since copies do not help if every worker is silent.
        was_silent = is_silent && silent_rounds == 1;
        if !matches!(round, Round::Untaken { is_busy: true }) {
            permit = None;
        } else if permit.is_none() {
            // The wait counts as its pause, so that a backlog drains as fast as workers take it.
            let pause = delays.peek().copied().unwrap_or_default();
            (permit, absent_since) = (Some(tokio::join!(backlog.acquire(&offer), sleep(pause)).0), None);
            continue;
        }
        let awaits_console = arrivals.0.is_some()
            && match round {
                Round::Absent(Undelivered::NoWorker) => offer.orphaned,
                _ => matches!(round, Round::Untaken { .. }),
            };
        match round {
            Round::Final(reply) => return Ok(reply),
            Round::Untaken { .. } => absent_since = None,
            Round::Absent(why)
                if !offer.orphaned
                    && absent_since.get_or_insert_with(Instant::now).elapsed() >= ABSENT_TIMEOUT =>
            {
                return Err(why);
            }
            Round::Absent(_) => {}
        }
        let delay = if awaits_console {
            console_delays.next()
        } else {
            console_delays = CONSOLE_DELAYS.build();
            delays.next()
        };
        tokio::select! {
            () = sleep(jitter(delay.unwrap_or_default())) => {}
            at = arrivals.next() => sleep_until(at).await,
        }
    }
}

/// Each offer has a reply subject of its own. Once that is unsubscribed, a late worker meets no
/// responders, and so starts nothing.
async fn offer_once<Reply: DeserializeOwned>(
    client: &Client,
    kind: JobKind,
    offer: &mut Offer,
    arrivals: &mut ConsoleArrivals,
    permit: &mut Option<OfferPermit>,
    hedge: Option<&Suspects>,
) -> Result<Round<Reply>, Undelivered> {
    arrivals.forget();
    // The client would hold the job, and send it after reconnecting.
    if !is_connected(client) {
        return Ok(Round::Absent(Undelivered::BrokerDown));
    }
    let (first, rest, reply_subject) = match hedge {
        Some(suspects) => {
            let Some(FirstReply { message, rest, copy }) = first_reply(client, kind, offer).await? else {
                return Ok(Round::Untaken { is_busy: false });
            };
            if copy > 0 || !suspects.has(&offer.to) {
                suspects.add(&offer.to);
            }
            let reply_subject = message.subject.to_string();
            (Some(message), rest, reply_subject)
        }
        None => {
            let reply_subject = kind.reply_subject(&offer.to, &offer.job.who);
            let replies =
                client.subscribe(reply_subject.clone()).await.map_err(|_| Undelivered::BrokerDown)?;
            publish(client, kind, offer, reply_subject.clone()).await?;
            (None, replies, reply_subject)
        }
    };
    let mut replies = stream::iter(first).chain(rest);

    let (mut taken, mut give_up, mut repeat) = (false, Instant::now() + HEARTBEAT, None);
    loop {
        let message = tokio::select! {
            biased;
            Some(message) = replies.next() => message,
            () = sleep_until(repeat.unwrap_or(give_up)) => {
                if repeat.take().is_none() {
                    break;
                }
                // Under the same reply subject, so that the other consoles can still decide.
                arrivals.forget();
                publish(client, kind, offer, reply_subject.clone()).await?;
                give_up = give_up.max(Instant::now() + HEARTBEAT);
                continue;
            }
            at = arrivals.next(), if repeat.is_none() => {
                repeat = Some(at);
                continue;
            }
        };
        if message.status == Some(StatusCode::NO_RESPONDERS) {
            return if taken { Err(Undelivered::Lost) } else { Ok(Round::Absent(Undelivered::NoWorker)) };
        }
        let reply = Object::or_empty(str::from_utf8(&message.payload).ok());
        let last = match reply.get("status").and_then(|_| serde_json::from_str(reply.text()).ok()) {
            // Workers outside a queue group all see the offer, and one may be full.
            Some(JobStatus::Busy) if taken => continue,
            Some(JobStatus::Busy) => return Ok(Round::Untaken { is_busy: true }),
            Some(JobStatus::Working) => None,
            Some(JobStatus::TooLarge) => Some(Err(Undelivered::TooLarge(client.max_payload()))),
            // A stream whose subjects cover the job's acknowledges it, and is no worker.
            None if reply.get("stream").is_some() && reply.get("seq").is_some() => continue,
            None => Some(
                serde_json::from_str(&crate::mcp::replace_lone_surrogates(reply.text()))
                    .map_err(|_| Undelivered::Malformed),
            ),
        };
        // The caller is about to notice too, and nobody may be told that a late reply won.
        if kind == JobKind::Review && Instant::now() >= offer.deadline {
            return std::future::pending().await;
        }
        let mut headers = HeaderMap::new();
        if !offer.taken.is_set() {
            headers.insert(FIRST, "true");
        }
        (taken, give_up, *permit) = (true, Instant::now() + HEARTBEAT_TIMEOUT, None);
        offer.taken.set();
        if let Some(subject) = message.reply.clone().filter(|subject| is_workers_inbox(subject)) {
            let ack = encode(&Ack { ok: !matches!(last, Some(Err(_))) });
            let _ = client.publish_with_headers(subject, headers, ack).await;
        }
        if let Some(last) = last {
            if arrivals.0.is_some() {
                tokio::spawn(timeout(HEARTBEAT_TIMEOUT, reject_late_decisions(client.clone(), replies)));
            }
            return last.map(Round::Final);
        }
    }
    if taken { Err(Undelivered::Lost) } else { Ok(Round::Untaken { is_busy: false }) }
}

/// Every console has the review. A decision that crossed the end of the subscription would get no reply
/// at all, and its author could not be told that it lost.
async fn reject_late_decisions(client: Client, mut replies: impl Stream<Item = Message> + Unpin) {
    while let Some(message) = replies.next().await {
        if let Some(subject) = message.reply.filter(|subject| is_workers_inbox(subject)) {
            let _ = client.publish(subject, encode(&Ack { ok: false })).await;
        }
    }
}

async fn publish(
    client: &Client,
    kind: JobKind,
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
