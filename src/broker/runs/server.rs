//! The keeper's side: runs the pipeline for each submission that it has room for.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, Message, Subject};
use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::messages::{Event, SUBMIT, Submit};
use super::remote_caller::RemoteCaller;
use crate::broker::election::Election;
use crate::broker::keeper::unreadable;
use crate::broker::serve::{JOB_BYTES, JobMemory};
use crate::broker::{encode, is_connected};
use crate::domain::{Embedding, ModelKind, Name, Reason, Refusal, Who};
use crate::limits::{FairPermit, json_cost};
use crate::protocol::subjects::{self, ClientRole};
use crate::protocol::{Finished, KeeperFault, Pipeline, Recording};
use crate::telemetry::spans;

/// A step that is over sooner is not reported, so a quick request takes two messages.
const REPORT_DELAY: Duration = Duration::from_millis(20);
/// The largest prompt, with all that comes beside it.
const MAX_BYTES: usize = 5 << 20;
const MAX_VALUES: usize = 2 * json_cost::MAX_VALUES;

struct Server {
    client: Client,
    pipeline: Arc<dyn Pipeline>,
    election: Election,
    /// Shared by agents, since a sidecar can name any number of servers.
    memory: JobMemory,
    /// Each agent's part of that, which its servers share.
    of_agents: Mutex<HashMap<(Name, Name), JobMemory>>,
    /// By reply subject, which is under the prefix of the run's own agent.
    runs: Mutex<HashMap<String, Arc<RemoteCaller>>>,
    stop: CancellationToken,
}

/// Serves until the process ends, since runs that are draining need their polls. `tasks` holds those.
pub async fn serve_pipeline(
    client: Client,
    pipeline: Arc<dyn Pipeline>,
    election: Election,
    memory: JobMemory,
    stop: CancellationToken,
    tasks: TaskTracker,
) -> anyhow::Result<()> {
    let mut messages = client.subscribe(subjects::run(&election.id, "*", "*.*.*")).await?;
    let (of_agents, runs) = (Mutex::default(), Mutex::default());
    let server = Arc::new(Server { client, pipeline, election, memory, of_agents, runs, stop });
    tokio::spawn(async move {
        while let Some(message) = messages.next().await {
            let Some((who, reply_to)) = sender(&message) else { continue };
            let answer = match subjects::run_verb(&message.subject) {
                Some(SUBMIT) => {
                    server.begin(who, &reply_to, message.payload, &tasks).err().map(Event::Rejected)
                }
                _ => server.update(&reply_to, &message.payload),
            };
            if let Some(event) = answer {
                server.send(&reply_to, &event).await;
            }
        }
    });
    Ok(())
}

/// Whose it is comes from the subject, which the broker has checked. The reply subject it has not.
fn sender(message: &Message) -> Option<(Who, Subject)> {
    let who = Who::from_subject(&message.subject)?;
    let role = ClientRole::Sidecar(who.namespace.clone(), who.agent.clone());
    Some((who, message.reply.clone().filter(|subject| role.owns(subject))?))
}

impl Server {
    /// Parses nothing, so that it keeps up with a flood.
    fn begin(
        self: &Arc<Self>,
        who: Who,
        reply_to: &Subject,
        payload: Bytes,
        tasks: &TaskTracker,
    ) -> Result<(), KeeperFault> {
        if !self.election.leads_for_certain() {
            return Err(KeeperFault::Silent);
        }
        if payload.len() > MAX_BYTES || json_cost::has_more_values(&payload, MAX_VALUES) {
            return Err(KeeperFault::Invalid("it is larger than any prompt may be".into()));
        }
        let permits = self.take_memory(&who, JOB_BYTES + json_cost::of_submission(&payload))?;
        let caller = Arc::new(RemoteCaller::new());
        match self.runs.lock().entry(reply_to.to_string()) {
            Entry::Occupied(_) => return Err(KeeperFault::Invalid("its reply subject is in use".into())),
            Entry::Vacant(entry) => entry.insert(caller.clone()),
        };
        let (server, reply_to) = (self.clone(), reply_to.clone());
        tasks.spawn(async move {
            let end = tokio::select! {
                biased;
                end = server.run(who, payload, &caller) => end,
                never = server.report(&reply_to, &caller) => never,
            };
            // Before the run is forgotten, so that no poll is rejected ahead of its end.
            server.finish(&reply_to, end).await;
            server.runs.lock().remove(reply_to.as_str());
            drop(permits);
        });
        Ok(())
    }

    fn take_memory(&self, who: &Who, bytes: usize) -> Result<[FairPermit; 2], KeeperFault> {
        let key = (who.namespace.clone(), who.agent.clone());
        let of_server =
            self.of_agents.lock().entry(key).or_insert_with(|| self.memory.half()).try_take_bytes(who, bytes);
        let agent = Who { server: who.agent.clone(), ..who.clone() };
        of_server
            .and_then(|of_server| Some([of_server, self.memory.try_take_bytes(&agent, bytes)?]))
            .ok_or(KeeperFault::Overloaded)
    }

    fn update(&self, reply_to: &Subject, payload: &[u8]) -> Option<Event> {
        let update = serde_json::from_slice(payload).ok()?;
        let caller = self.runs.lock().get(reply_to.as_str()).cloned();
        caller.map_or(Some(Event::Rejected(KeeperFault::Silent)), |caller| caller.update(update))
    }

    async fn run(&self, who: Who, payload: Bytes, caller: &RemoteCaller) -> Result<Finished, KeeperFault> {
        let Submit { mut submission, can } = serde_json::from_slice(&payload).map_err(|_| unreadable())?;
        drop(payload);
        let vectors =
            (submission.prompt.kind() == ModelKind::Embedding).then(|| submission.prompt.messages.len());
        let _vectors =
            vectors.map(|count| self.take_memory(&who, count * Embedding::VECTOR_BYTES)).transpose()?;
        submission.row.who = who;
        caller.set_abilities(can);
        let span = spans::keeper(&mut submission.traceparent);
        let mut finished = self.pipeline.run(submission, caller).instrument(span).await;
        match &mut finished.outcome {
            Err(Refusal { reason: Reason::Lost, .. }) if finished.recording == Recording::LeftToSidecar => {
                return Err(KeeperFault::Silent);
            }
            // That code is for rows alone.
            Err(refusal @ Refusal { reason: Reason::Lost, .. }) => {
                refusal.reason = Reason::Unavailable;
                finished.row.end(Some(refusal));
            }
            _ => {}
        }
        Ok(finished)
    }

    async fn report(&self, reply_to: &Subject, caller: &RemoteCaller) -> ! {
        let mut is_stopping = false;
        loop {
            tokio::select! {
                () = caller.changed.notified() => drop(timeout(REPORT_DELAY, caller.has_asked.notified()).await),
                () = self.stop.cancelled(), if !is_stopping => is_stopping = true,
            }
            if is_stopping {
                caller.hand_back_if_unspent();
            }
            self.send(reply_to, &caller.status(0)).await;
        }
    }

    async fn finish(&self, reply_to: &Subject, mut end: Result<Finished, KeeperFault>) {
        let mut has_failed = false;
        if let Ok(Finished { outcome: Ok(answer), .. }) = &mut end {
            while answer.embeddings.len() > Embedding::BATCH && !has_failed {
                let batch = Event::Vectors(answer.embeddings.drain(..Embedding::BATCH).collect());
                has_failed = self.client.publish(reply_to.clone(), encode(&batch)).await.is_err();
            }
        }
        let event = end.map_or_else(Event::Rejected, |finished| Event::Finished(finished.into()));
        if (has_failed || self.client.publish(reply_to.clone(), encode(&event)).await.is_err())
            && let Event::Finished(mut finished) = event
        {
            finished.outcome = Err(Refusal::over_payload(self.client.max_payload()));
            finished.row.end(finished.outcome.as_ref().err());
            self.send(reply_to, &Event::Finished(finished)).await;
        }
    }

    /// The client would hold it until it has reconnected, and the sidecar polls anyway.
    async fn send(&self, reply_to: &Subject, event: &Event) {
        if is_connected(&self.client) {
            let _ = self.client.publish(reply_to.clone(), encode(event)).await;
        }
    }
}
