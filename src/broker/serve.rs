//! The worker's side: any service, served under a name.

use std::sync::Arc;
use std::time::Duration;

use async_nats::client::PublishErrorKind;
use async_nats::{Client, HeaderMap, Message, Request, RequestErrorKind, Subject, Subscriber};
use futures::StreamExt;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use super::{Ack, HEARTBEAT, JobStatus, TRACEPARENT, encode};
use crate::domain::{Name, Who};
use crate::limits::{FairLimit, FairPermit, json_cost};
use crate::protocol::subjects::{JobKind, QUEUE_GROUP, reply_prefix};
use crate::protocol::{Job, Offer, Taken, Workers};

/// What even the smallest job takes.
pub(super) const JOB_BYTES: usize = 16 << 10;

/// `limits.memory`, which all the roles of one process share.
#[derive(Clone)]
pub struct JobMemory {
    limit: FairLimit,
    bytes: usize,
}

impl JobMemory {
    pub fn new(bytes: usize) -> Self {
        Self { limit: FairLimit::with_headroom(bytes / JOB_BYTES, bytes), bytes }
    }

    pub(super) fn try_take_bytes(&self, who: &Who, bytes: usize) -> Option<FairPermit> {
        self.limit.try_acquire(who, bytes)
    }

    /// Of the size that one holder can fill.
    pub(super) fn half(&self) -> Self {
        Self::new(self.bytes / 2)
    }

    pub(super) fn try_take(&self, who: &Who, job: &Message) -> Option<FairPermit> {
        self.try_take_bytes(who, json_cost::of_job(&job.payload))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Execution {
    /// Costs nothing and ends at once, so it just replies.
    Immediate,
    /// Asks whether the job is still wanted before it starts, and while it runs.
    LongRunning { concurrency: usize },
}

/// For a slot, if the worker has any, and for memory.
type Permits = (Option<FairPermit>, FairPermit);

pub struct Worker<Reply> {
    pub client: Client,
    pub kind: JobKind,
    pub name: Name,
    pub execution: Execution,
    pub service: Workers<Reply>,
    pub memory: JobMemory,
}

impl<Reply: Serialize + Send + 'static> Worker<Reply> {
    /// Subscribes, and takes jobs until `stop`. `tasks` holds those that are running.
    pub async fn start(self, stop: CancellationToken, tasks: &TaskTracker) -> anyhow::Result<()> {
        let offers =
            self.client.queue_subscribe(self.kind.subject(&self.name, "*.*.*"), QUEUE_GROUP.into()).await?;
        tasks.spawn(self.take_jobs(offers, stop, tasks.clone()));
        Ok(())
    }

    /// Parses no job, so that it keeps up with a flood, which the client would otherwise buffer.
    async fn take_jobs(self, mut offers: Subscriber, stop: CancellationToken, tasks: TaskTracker) {
        let slots = match self.execution {
            Execution::Immediate => None,
            Execution::LongRunning { concurrency } => Some(FairLimit::round_robin(concurrency)),
        };
        let worker = Arc::new(self);
        while let Some(Some(message)) = stop.run_until_cancelled(offers.next()).await {
            let Some((who, reply_to)) = sender(&message) else {
                worker.ignore();
                continue;
            };
            let permits = || {
                let slot = slots.as_ref().map_or(Some(None), |slots| slots.try_acquire(&who, 0).map(Some))?;
                Some((slot, worker.memory.try_take(&who, &message)?))
            };
            match permits() {
                Some(permit) => drop(tasks.spawn(worker.clone().take(who, reply_to, message, permit))),
                None => drop(worker.client.publish(reply_to, encode(&JobStatus::Busy)).await),
            }
        }
    }

    async fn take(self: Arc<Self>, who: Who, reply_to: Subject, message: Message, permit: Permits) {
        let Some(offer) = read_offer(&self.name, who, message) else { return self.ignore() };
        let _ = timeout_at(offer.deadline, self.work(offer, reply_to, permit)).await;
    }

    async fn work(&self, offer: Offer, reply_to: Subject, permit: Permits) {
        let client = &self.client;
        if self.execution != Execution::Immediate && !still_wanted(client, &reply_to).await {
            return;
        }
        let withdrawn = async {
            sleep(HEARTBEAT).await;
            while still_wanted(client, &reply_to).await {
                sleep(HEARTBEAT).await;
            }
        };
        let reply = tokio::select! {
            Ok(reply) = self.service.clone().oneshot(offer) => encode(&reply),
            () = withdrawn => return,
        };
        // Before the reply, which may bring the next job.
        drop(permit);
        let sent = client.publish(reply_to.clone(), reply).await;
        if sent.is_err_and(|error| error.kind() == PublishErrorKind::MaxPayloadExceeded) {
            let _ = client.publish(reply_to, encode(&JobStatus::TooLarge)).await;
        }
    }

    fn ignore(&self) {
        tracing::warn!(name = %self.name, "ignored a message that is not a job of protocol version {}", Job::VERSION);
    }
}

/// Whose job it is, and where replies go. That comes from the subject, which the broker has checked.
pub(super) fn sender(message: &Message) -> Option<(Who, Subject)> {
    let who = Who::from_subject(&message.subject)?;
    // NATS lets a sender name any reply subject, even one that it could not publish to.
    let own_prefix = reply_prefix(&who.namespace, &who.agent);
    Some((who, message.reply.clone().filter(|subject| subject.starts_with(&own_prefix))?))
}

/// `who` is its [`sender`], whatever the job itself says.
pub(super) fn read_offer(name: &Name, who: Who, message: Message) -> Option<Offer> {
    let job = serde_json::from_slice(&message.payload).ok().filter(|job: &Job| job.v == Job::VERSION)?;
    let job = Job { who, ..job };
    let traceparent =
        message.headers.as_ref().and_then(|headers| headers.get(TRACEPARENT)).map(ToString::to_string);
    let deadline = Instant::now().checked_add(Duration::from_millis(job.timeout_ms))?;
    Some(Offer { to: name.clone(), job, deadline, traceparent, taken: Taken::default(), orphaned: false })
}

async fn still_wanted(client: &Client, reply_to: &Subject) -> bool {
    confirm(client, reply_to, &JobStatus::Working).await.is_ok()
}

/// Why a reply did not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckError {
    /// The job is no longer waiting.
    Ended,
    /// The pipeline may or may not have had it.
    Unconfirmed,
    TooLarge,
}

/// Sends a reply as a request, and returns the headers of the pipeline's acknowledgement.
pub(super) async fn confirm(
    client: &Client,
    reply_to: &Subject,
    reply: &impl Serialize,
) -> Result<HeaderMap, AckError> {
    let payload = encode(reply);
    if payload.len() > client.max_payload() {
        return Err(AckError::TooLarge);
    }
    let request = Request::new().payload(payload).timeout(Some(HEARTBEAT));
    match client.send_request(reply_to.clone(), request).await {
        Ok(answer) if matches!(serde_json::from_slice(&answer.payload), Ok(Ack { ok: true })) => {
            Ok(answer.headers.unwrap_or_default())
        }
        Err(error) if error.kind() != RequestErrorKind::NoResponders => Err(AckError::Unconfirmed),
        _ => Err(AckError::Ended),
    }
}
