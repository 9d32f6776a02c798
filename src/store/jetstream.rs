//! The shared store: two JetStream streams. Reads go to the leader, since direct gets can be stale.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use async_nats::Client;
use async_nats::jetstream::context::{CreateStreamError, CreateStreamErrorKind, PublishErrorKind};
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{
    Config, DiscardPolicy, LastRawMessageError, LastRawMessageErrorKind, Stream,
};
use async_nats::jetstream::{self, Context, ErrorCode};
use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::Store;

const LOG: &str = "SLUICE_LOG";
const LOG_SUBJECT: &str = "sluice.store.log";
const DOCUMENTS: &str = "SLUICE_DOCUMENTS";
const DOCUMENT_PREFIX: &str = "sluice.store.document";
/// Short, so that a write that was lost with its leader is soon tried again.
const TIMEOUT: Duration = Duration::from_secs(3);
const READS_AT_ONCE: usize = 32;
const SAVE_ATTEMPTS: usize = 5;

pub struct JetStream {
    context: Context,
    replicas: Option<u32>,
}

/// A document may be larger than a message. Its parts are written first, and then this names them.
#[derive(Serialize, Deserialize)]
struct Head {
    version: u64,
    /// Unique to one save.
    key: String,
    parts: usize,
}

impl JetStream {
    /// Without `replicas`, new streams have three in a cluster, and otherwise one.
    pub fn new(client: Client, replicas: Option<u32>) -> Self {
        let mut context = jetstream::new(client);
        context.set_timeout(TIMEOUT);
        Self { context, replicas }
    }

    async fn stream(&self, name: &str) -> Result<Stream<()>> {
        Ok(self.context.get_stream_no_info(name).await?)
    }

    /// Says whether the message's expectation held.
    async fn publish(&self, subject: String, message: PublishMessage) -> Result<bool> {
        // Only the second future is the server's confirmation.
        match self.context.send_publish(subject, message).await?.await {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(false),
            Err(error) => Err(error).context("JetStream did not confirm a write"),
        }
    }

    async fn last(&self, subject: &str) -> Result<Option<StreamMessage>> {
        found(self.stream(DOCUMENTS).await?.get_last_raw_message_by_subject(subject).await)
    }

    /// With its sequence number.
    async fn head(&self, name: &str) -> Result<Option<(u64, Head)>> {
        let Some(message) = self.last(&format!("{DOCUMENT_PREFIX}.{name}.head")).await? else {
            return Ok(None);
        };
        Ok(Some((message.sequence, serde_json::from_slice(&message.payload)?)))
    }

    async fn purge(&self, subjects: String) -> Result<()> {
        self.stream(DOCUMENTS).await?.purge().filter(subjects).await?;
        Ok(())
    }
}

fn found(message: Result<StreamMessage, LastRawMessageError>) -> Result<Option<StreamMessage>> {
    match message {
        Ok(message) => Ok(Some(message)),
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(error).context("JetStream did not answer a read"),
    }
}

fn advice(error: &CreateStreamError) -> &'static str {
    match error.kind() {
        CreateStreamErrorKind::JetStreamUnavailable => "; is JetStream enabled?",
        CreateStreamErrorKind::JetStream(error) => match error.error_code() {
            ErrorCode::CLUSTER_NO_PEERS => {
                "; too few nodes have joined JetStream. If all are up, restart them; if there are fewer, set `nats.replicas`"
            }
            ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED => "; remove `nats.replicas`",
            _ => "",
        },
        _ => "",
    }
}

#[async_trait]
impl Store for JetStream {
    fn describe(&self) -> String {
        format!("JetStream stream {LOG}")
    }

    async fn open(&self) -> Result<()> {
        let in_cluster = self.context.client().server_info().cluster.is_some();
        let num_replicas = self.replicas.unwrap_or(if in_cluster { 3 } else { 1 }) as usize;
        for (name, subject, per_subject) in
            [(LOG, LOG_SUBJECT.into(), -1), (DOCUMENTS, format!("{DOCUMENT_PREFIX}.>"), 1)]
        {
            // No age limit: only the keeper knows which entries a checkpoint has made safe to drop.
            let wanted = Config {
                name: name.into(),
                subjects: vec![subject],
                num_replicas,
                max_messages_per_subject: per_subject,
                discard: DiscardPolicy::New,
                deny_delete: true,
                ..Config::default()
            };
            let stream = self.context.get_or_create_stream(wanted).await.map_err(|error| {
                anyhow!("cannot open stream {name} with {num_replicas} replicas: {error}{}", advice(&error))
            })?;
            let existing = &stream.cached_info().config;
            if self.replicas.is_some() && existing.num_replicas != num_replicas {
                self.context.update_stream(Config { num_replicas, ..existing.clone() }).await?;
            }
        }
        Ok(())
    }

    async fn bounds(&self) -> Result<Range<u64>> {
        let info =
            self.stream(LOG).await?.get_info().await.context("JetStream did not describe its stream")?;
        Ok(info.state.first_sequence.max(1)..info.state.last_sequence + 1)
    }

    async fn read(&self, range: Range<u64>) -> Result<Vec<(u64, Bytes)>> {
        let log = &self.stream(LOG).await?;
        let messages =
            stream::iter(range).map(|number| async move { found(log.get_raw_message(number).await) });
        let messages: Vec<_> = messages.buffered(READS_AT_ONCE).try_collect().await?;
        Ok(messages.into_iter().flatten().map(|message| (message.sequence, message.payload)).collect())
    }

    async fn append(&self, number: u64, entry: Bytes) -> Result<bool> {
        self.publish(
            LOG_SUBJECT.into(),
            PublishMessage::build().payload(entry).expected_last_sequence(number - 1),
        )
        .await
    }

    async fn trim(&self, number: u64) -> Result<()> {
        // To JetStream, "below 1" means everything.
        if number > 1 {
            self.stream(LOG).await?.purge().sequence(number).await?;
        }
        Ok(())
    }

    async fn load(&self, name: &str) -> Result<Option<Bytes>> {
        'replaced: for _ in 0..SAVE_ATTEMPTS {
            let Some((_, Head { key, parts, .. })) = self.head(name).await? else { return Ok(None) };
            let mut document = Vec::new();
            for index in 0..parts {
                let Some(part) = self.last(&format!("{DOCUMENT_PREFIX}.{name}.{key}.{index}")).await? else {
                    continue 'replaced;
                };
                document.extend(part.payload);
            }
            return Ok(Some(document.into()));
        }
        bail!("a part of document {name} is missing")
    }

    async fn save(&self, name: &str, version: u64, document: Bytes) -> Result<()> {
        let (prefix, key) = (format!("{DOCUMENT_PREFIX}.{name}"), crate::mcp::build::token());
        // Reading a part back takes a third more, as base64.
        let parts = document.chunks((self.context.client().max_payload() / 2).clamp(1024, 256 << 10));
        let head = Bytes::from(serde_json::to_vec(&Head { version, key: key.clone(), parts: parts.len() })?);
        for (index, part) in parts.enumerate() {
            self.publish(
                format!("{prefix}.{key}.{index}"),
                PublishMessage::build().payload(document.slice_ref(part)),
            )
            .await?;
        }
        for _ in 0..SAVE_ATTEMPTS {
            let (sequence, old) = self.head(name).await?.unzip();
            if old.as_ref().is_some_and(|old| old.version >= version) {
                return self.purge(format!("{prefix}.{key}.*")).await;
            }
            let replace = PublishMessage::build()
                .payload(head.clone())
                .expected_last_subject_sequence(sequence.unwrap_or(0));
            if self.publish(format!("{prefix}.head"), replace).await? {
                let Some(old) = old else { return Ok(()) };
                return self.purge(format!("{prefix}.{}.*", old.key)).await;
            }
        }
        bail!("document {name} keeps changing")
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.purge(format!("{DOCUMENT_PREFIX}.{name}.>")).await
    }
}
