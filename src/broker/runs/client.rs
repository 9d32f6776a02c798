//! The sidecar's side: follows a request at the leading keeper, and submits it again if that one goes away.

use std::time::Duration;

use async_nats::client::PublishErrorKind;
use async_nats::{Client, StatusCode};
use async_trait::async_trait;
use backon::BackoffBuilder;
use futures::future::{Fuse, FusedFuture};
use futures::{FutureExt, StreamExt};
use serde::Serialize;
use tokio::time::{Instant, sleep, sleep_until};

use super::leader::Leader;
use super::messages::{Event, SUBMIT, Submit, UPDATE, Update};
use crate::broker::{HEARTBEAT, encode, is_connected};
use crate::domain::{AskKind, Name, Reason, Refusal, Reply, Vector, Who};
use crate::limits::backoff::{doubling, jitter};
use crate::limits::{KeeperRetry, LATE, STORE_FAILOVER};
use crate::protocol::subjects::{self, ClientRole};
use crate::protocol::{Caller, Finished, KeeperFault, Pipeline, Recording, Step, Submission};

/// Each keeper that goes away in the middle of a model call may leave a bill.
const MAX_LOST_CALLS: u32 = 3;
/// How long a keeper that no longer leads has to show that it still runs the request.
const GRACE: Duration = Duration::from_secs(1);
/// The same once it is known to have begun, since starting again then costs a review or a model call.
const GRACE_ONCE_BEGUN: Duration = Duration::from_secs(3);
/// For the request to reach the keeper, and its end to come back.
const TRANSIT: Duration = Duration::from_secs(1);

pub struct RemotePipeline {
    client: Client,
    role: ClientRole,
    leader: Leader,
}

enum Failure {
    /// With the step that the keeper was last known to be at.
    Keeper(KeeperFault, Option<Step>),
    Final(Refusal),
}

impl Failure {
    fn may_have_left_a_run(&self) -> bool {
        match self {
            Self::Keeper(fault, step) => step.is_some() || *fault == KeeperFault::Silent,
            Self::Final(refusal) => refusal.reason != Reason::TooLarge,
        }
    }
}

impl RemotePipeline {
    /// The connection must be that of `role`, a sidecar.
    pub async fn new(client: Client, role: ClientRole) -> anyhow::Result<Self> {
        Ok(Self { leader: Leader::follow(client.clone(), role.clone()).await?, client, role })
    }

    async fn run_once(
        &self,
        submission: &Submission,
        caller: &dyn Caller,
        deadline: Instant,
    ) -> Result<Finished, Failure> {
        let not_sent = |fault| Failure::Keeper(fault, None);
        // The client would hold the request, and send it after reconnecting.
        if !is_connected(&self.client) {
            return Err(not_sent(KeeperFault::BrokerDown));
        }
        let run = RemoteRun {
            client: &self.client,
            keeper: self.leader.known.borrow().clone().map_err(not_sent)?,
            who: &submission.row.who,
            reply_to: format!("{}.{}", self.role.inbox(), crate::mcp::build::token()),
        };
        let followed = run.follow(submission, caller, self.leader.clone(), deadline).await;
        if followed.is_err() {
            run.update(&Update::Abandon).await;
        }
        followed
    }
}

#[async_trait]
impl Pipeline for RemotePipeline {
    async fn run(&self, mut submission: Submission, caller: &dyn Caller) -> Finished {
        let began = Instant::now();
        let (deadline, mut delays) = (
            began + submission.rules.timeout,
            doubling(Duration::from_millis(20), Duration::from_millis(250)).build(),
        );
        let (mut failing_since, mut last_step, mut lost_calls) = (began, None, 0);
        caller.entered(Step::Admit);
        let mut may_have_row = false;
        let mut finished = loop {
            let refused = |refusal| Finished::refused(submission.row.clone(), refusal);
            let failure = match self.run_once(&submission, caller, deadline).await {
                Ok(finished) => break finished,
                Err(failure) => failure,
            };
            may_have_row |= failure.may_have_left_a_run();
            let fault = match failure {
                Failure::Final(refusal) => break refused(refusal),
                Failure::Keeper(fault, None) => fault,
                Failure::Keeper(fault, Some(step)) => {
                    (failing_since, last_step) = (Instant::now(), Some(step));
                    lost_calls += u32::from(step != Step::Approval);
                    fault
                }
            };
            self.leader.ask_again();
            let patience = match last_step {
                _ if fault.is_permanent() || lost_calls >= MAX_LOST_CALLS => Duration::ZERO,
                None => KeeperRetry::ADMISSION.limit(&fault),
                // It was waiting for a person anyway.
                Some(Step::Approval) => Duration::MAX,
                Some(_) => STORE_FAILOVER,
            };
            if failing_since.elapsed() >= patience {
                break refused(fault.into());
            }
            tokio::select! {
                biased;
                refusal = caller.cancelled() => break refused(refusal),
                () = sleep_until(deadline) => break refused(fault.into()),
                () = sleep(jitter(delays.next().unwrap_or_default())) => {}
            }
            submission.repeats += 1;
            submission.row.duration_ms = began.elapsed().as_millis() as u64;
        };
        if may_have_row && finished.recording == Recording::LeftToSidecar {
            finished.recording = Recording::Unconfirmed;
        }
        finished
    }
}

/// The broker may drop a message, and the vectors behind it would then be taken for other texts'.
fn with_vectors(
    mut finished: Finished,
    earlier: Vec<Vector>,
    submission: &Submission,
) -> Result<Finished, Failure> {
    if let (Ok(answer), Some(_)) = (&mut finished.outcome, &submission.prompt.parameters.embedding) {
        answer.embeddings.splice(..0, earlier);
        if answer.embeddings.len() != submission.prompt.messages.len() {
            return Err(Failure::Final(Refusal::new(
                Reason::Unavailable,
                "part of its answer was lost in the broker",
            )));
        }
    }
    Ok(finished)
}

struct RemoteRun<'a> {
    client: &'a Client,
    keeper: Name,
    who: &'a Who,
    reply_to: String,
}

impl RemoteRun<'_> {
    async fn follow(
        &self,
        submission: &Submission,
        caller: &dyn Caller,
        mut leader: Leader,
        deadline: Instant,
    ) -> Result<Finished, Failure> {
        let broker_down = || Failure::Keeper(KeeperFault::BrokerDown, None);
        let mut events = self.client.subscribe(self.reply_to.clone()).await.map_err(|_| broker_down())?;
        let can = AskKind::ALL.into_iter().filter(|kind| caller.can(*kind)).collect();
        self.send(SUBMIT, &Submit { submission: submission.clone(), can }).await.map_err(
            |kind| match kind {
                PublishErrorKind::MaxPayloadExceeded => {
                    Failure::Final(Refusal::over_payload(self.client.max_payload()))
                }
                _ => broker_down(),
            },
        )?;
        leader.known.mark_changed();

        let (mut step, mut asked, mut reply, mut asking) = (None, 0, None, Fuse::terminated());
        let (mut next_poll, mut is_poll_unanswered) = (Instant::now() + HEARTBEAT, false);
        let mut vectors = Vec::new();
        let (mut give_up, mut cancelled) = (Instant::now() + STORE_FAILOVER, None);
        loop {
            let is_replaced =
                |leader: &Leader| leader.known.borrow().as_ref().is_ok_and(|id| *id != self.keeper);
            let grace = if step.is_some() { GRACE_ONCE_BEGUN } else { GRACE };
            tokio::select! {
                biased;
                Some(message) = events.next() => {
                    let event = match message.status {
                        // A keeper that has begun may only be reconnecting.
                        Some(StatusCode::NO_RESPONDERS) if step.is_some() => continue,
                        Some(StatusCode::NO_RESPONDERS) => Event::Rejected(KeeperFault::Absent),
                        _ => serde_json::from_slice(&message.payload).unwrap_or(Event::Rejected(KeeperFault::Silent)),
                    };
                    let (now_at, question) = match event {
                        Event::Vectors(batch) => {
                            vectors.extend(batch);
                            continue;
                        }
                        Event::Finished(finished) => return with_vectors(*finished, vectors, submission),
                        Event::Rejected(fault) => return Err(cancelled.map_or(Failure::Keeper(fault, step), Failure::Final)),
                        Event::Waiting { step, question } => (step, question),
                    };
                    if step.replace(now_at) != Some(now_at) {
                        caller.entered(now_at);
                    }
                    if cancelled.is_none() {
                        (give_up, is_poll_unanswered) = (Instant::now() + STORE_FAILOVER, false);
                    }
                    match (question, &reply) {
                        (Some((number, Some(question))), _) if number > asked => (asked, asking) = (number, caller.ask(question).fuse()),
                        (Some(_), Some(reply)) if asking.is_terminated() => self.update(reply).await,
                        _ => {}
                    }
                }
                refusal = caller.cancelled(), if cancelled.is_none() => {
                    self.update(&Update::Cancel).await;
                    (cancelled, give_up) = (Some(refusal), Instant::now() + HEARTBEAT);
                }
                answer = &mut asking, if !asking.is_terminated() => {
                    let mut update = Update::Reply(asked, answer);
                    if self.send(UPDATE, &update).await == Err(PublishErrorKind::MaxPayloadExceeded) {
                        // No step takes this for a result.
                        update = Update::Reply(asked, Ok(Reply(String::new())));
                        self.update(&update).await;
                    }
                    reply = Some(update);
                }
                Ok(()) = leader.known.changed() => if is_replaced(&leader) {
                    next_poll = Instant::now();
                },
                () = sleep_until(next_poll) => {
                    if std::mem::replace(&mut is_poll_unanswered, true) {
                        leader.ask_again();
                    }
                    if is_replaced(&leader) {
                        give_up = give_up.min(Instant::now() + grace);
                    }
                    self.update(&Update::Poll(asked)).await;
                    next_poll = Instant::now() + HEARTBEAT;
                }
                () = sleep_until(give_up) => return Err(cancelled.map_or(Failure::Keeper(KeeperFault::Silent, step), Failure::Final)),
                // The keeper's own deadline comes first, and it knows what the request waited for.
                () = sleep_until(deadline + LATE + TRANSIT) => {
                    return Err(Failure::Final(Refusal::new(Reason::Unavailable, "the keeper did not say in time how it ended")));
                }
            }
        }
    }

    /// One that is lost is made up for by a later poll, or by the lack of one.
    async fn update(&self, update: &Update) {
        if is_connected(self.client) {
            let _ = self.send(UPDATE, update).await;
        }
    }

    async fn send(&self, verb: &str, message: &(impl Serialize + Sync)) -> Result<(), PublishErrorKind> {
        let subject = subjects::run(&self.keeper, verb, self.who);
        self.client
            .publish_with_reply(subject, self.reply_to.clone(), encode(message))
            .await
            .map_err(|error| error.kind())
    }
}
