//! The shared store: two JetStream streams. Reads go to the leader, since direct gets can be stale. Only
//! entries that are known to exist are also taken from a replica, since those never change.

use std::error::Error as _;
use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use async_nats::Client;
use async_nats::jetstream::context::{
    CreateStreamError, CreateStreamErrorKind, PublishError, PublishErrorKind,
};
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::{
    Config, DirectGetErrorKind, DiscardPolicy, LastRawMessageError, LastRawMessageErrorKind, Stream,
};
use async_nats::jetstream::{self, Context, ErrorCode};
use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::contract::{Condition, Store, StoreReader};
use crate::protocol::StoreSize;

const LOG: &str = "SLUICE_LOG";
const LOG_SUBJECT: &str = "sluice.store.log";
const DOCUMENTS: &str = "SLUICE_DOCUMENTS";
const DOCUMENT_PREFIX: &str = "sluice.store.document";
/// Short, so that a write that was lost with its leader is soon tried again.
const TIMEOUT: Duration = Duration::from_secs(3);
const DIRECT_TIMEOUT: Duration = Duration::from_secs(2);
const READS_AT_ONCE: usize = 32;
const SAVE_ATTEMPTS: usize = 5;
/// Documents that only take up room. The version of the first is its size.
const RESERVE: &str = "reserve";
const PROBE: &str = "probe";
/// Within these, about a sixteenth of the store.
const RESERVE_BYTES: RangeInclusive<u64> = 16 << 10..=4 << 20;

pub struct JetStream {
    context: Context,
    replicas: Option<u32>,
    /// When each stream was created, as `open` found it.
    created: Mutex<[Option<Timestamp>; 2]>,
    /// Until one fails, as it does on a broker that has not given the keeper that right.
    has_direct_gets: AtomicBool,
    /// A server's time, and when it said so.
    clock: Mutex<Option<(Timestamp, Instant)>>,
}

/// The client's own type lacks the server's time.
#[derive(Deserialize)]
struct Info {
    created: Timestamp,
    ts: Option<Timestamp>,
    state: InfoState,
}

#[derive(Deserialize)]
struct InfoState {
    first_seq: u64,
    last_seq: u64,
    bytes: u64,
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
        Self {
            context,
            replicas,
            created: Mutex::default(),
            has_direct_gets: AtomicBool::new(true),
            clock: Mutex::default(),
        }
    }

    async fn stream(&self, name: &str) -> Result<Stream<()>> {
        Ok(self.context.get_stream_no_info(name).await?)
    }

    /// Of `LOG` or `DOCUMENTS`.
    async fn info(&self, name: &str) -> Result<Info> {
        let response = self.context.request(format!("STREAM.INFO.{name}"), &json!({})).await;
        let info: Info = match response.context("JetStream did not describe its stream")? {
            Response::Ok(info) => info,
            Response::Err { error } if error.error_code() == ErrorCode::STREAM_NOT_FOUND => {
                bail!(Condition::Replaced)
            }
            Response::Err { error } => bail!("JetStream did not describe its stream: {error}"),
        };
        *self.clock.lock() = info.ts.map(|time| (time, Instant::now()));
        let created = *self.created.lock()[usize::from(name == DOCUMENTS)].get_or_insert(info.created);
        ensure!(created == info.created, Condition::Replaced);
        Ok(info)
    }

    /// Says whether the message's expectation held.
    async fn publish(&self, subject: String, message: PublishMessage) -> Result<bool> {
        // Only the second future is the server's confirmation.
        match self.context.send_publish(subject, message).await?.await {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(false),
            Err(error) if is_for_lack_of_room(&error) => Err(error).context(Condition::Full),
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

    /// For a log that an earlier release has created. As JSON, since the client's type would lose newer settings.
    async fn allow_direct_gets(&self) -> Result<()> {
        let mut info: Value = self.context.request(format!("STREAM.INFO.{LOG}"), &json!({})).await?;
        let config = info.get_mut("config").and_then(Value::as_object_mut).context("it has no settings")?;
        config.insert("allow_direct".into(), true.into());
        Ok(self.context.request(format!("STREAM.UPDATE.{LOG}"), config).await.map(|IgnoredAny| ())?)
    }

    /// The leader answers in JSON, which costs the broker several times as much. `None` if a replica has no answer.
    async fn get_directly(&self, log: &Stream<()>, number: u64) -> Option<StreamMessage> {
        self.has_direct_gets.load(Ordering::Relaxed).then_some(())?;
        match timeout(DIRECT_TIMEOUT, log.direct_get(number)).await {
            Ok(Ok(message)) => return Some(message),
            Ok(Err(error)) if error.kind() == DirectGetErrorKind::NotFound => {}
            _ => self.has_direct_gets.store(false, Ordering::Relaxed),
        }
        None
    }

    async fn read_entries(&self, range: Range<u64>, may_ask_replicas: bool) -> Result<Vec<(u64, Bytes)>> {
        let log = &self.stream(LOG).await?;
        let messages = stream::iter(range).map(|number| async move {
            if may_ask_replicas && let Some(message) = self.get_directly(log, number).await {
                return Ok(Some(message));
            }
            found(log.get_raw_message(number).await)
        });
        let messages: Vec<_> = messages.buffered(READS_AT_ONCE).try_collect().await?;
        Ok(messages.into_iter().flatten().map(|message| (message.sequence, message.payload)).collect())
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

fn is_for_lack_of_room(error: &PublishError) -> bool {
    let refusal = error.source().and_then(|source| source.downcast_ref::<jetstream::Error>());
    refusal.is_some_and(|refusal| match refusal.error_code() {
        ErrorCode::INSUFFICIENT_RESOURCES
        | ErrorCode::ACCOUNT_RESOURCES_EXCEEDED
        | ErrorCode::STORAGE_RESOURCES_EXCEEDED => true,
        ErrorCode::STREAM_STORE_FAILED => refusal.to_string().contains("maximum bytes"),
        _ => false,
    })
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
impl StoreReader for JetStream {
    async fn bounds(&self) -> Result<Range<u64>> {
        let state = self.info(LOG).await?.state;
        Ok(state.first_seq.max(1)..state.last_seq + 1)
    }

    async fn read(&self, range: Range<u64>) -> Result<Vec<(u64, Bytes)>> {
        self.read_entries(range, false).await
    }

    async fn read_in_bulk(&self, range: Range<u64>) -> Result<Vec<(u64, Bytes)>> {
        self.read_entries(range, true).await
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
}

#[async_trait]
impl Store for JetStream {
    fn describe(&self) -> String {
        format!("JetStream stream {LOG}")
    }

    fn time(&self) -> Option<Timestamp> {
        let (time, read) = (*self.clock.lock())?;
        time.checked_add(read.elapsed()).ok()
    }

    async fn open(&self) -> Result<()> {
        // Until the client has connected, every server looks like a lone one.
        let client = self.context.client();
        timeout(TIMEOUT, client.flush()).await.context("Sluice is not connected to NATS")??;
        let in_cluster = client.server_info().cluster.is_some();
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
                allow_direct: name == LOG,
                ..Config::default()
            };
            let stream = self.context.get_or_create_stream(wanted).await.map_err(|error| {
                anyhow!("cannot open stream {name} with {num_replicas} replicas: {error}{}", advice(&error))
            })?;
            let existing = &stream.cached_info().config;
            if self.replicas.is_some() && existing.num_replicas != num_replicas {
                self.context.update_stream(Config { num_replicas, ..existing.clone() }).await?;
            }
            if name == LOG && !existing.allow_direct {
                // Without them, long reads are only slower.
                let _ = self.allow_direct_gets().await;
            }
            self.created.lock()[usize::from(name == DOCUMENTS)] = None;
            self.info(name).await?;
        }
        self.has_direct_gets.store(true, Ordering::Relaxed);
        Ok(())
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

    async fn restart_at(&self, number: u64, entry: Bytes) -> Result<()> {
        // A purge beyond the last message moves the stream's sequence there.
        self.trim(number).await?;
        self.append(number, entry).await.map(drop)
    }

    async fn save(&self, name: &str, version: u64, document: Bytes) -> Result<()> {
        let (prefix, key) = (format!("{DOCUMENT_PREFIX}.{name}"), crate::mcp::build::token());
        // Reading a part back takes a third more, as base64.
        let parts = document.chunks((self.context.client().max_payload() / 2).clamp(1024, 256 << 10));
        let head = Bytes::from(serde_json::to_vec(&Head { version, key: key.clone(), parts: parts.len() })?);
        for (index, part) in parts.enumerate() {
            let message = PublishMessage::build().payload(document.slice_ref(part));
            if let Err(error) = self.publish(format!("{prefix}.{key}.{index}"), message).await {
                let _ = self.purge(format!("{prefix}.{key}.*")).await;
                return Err(error);
            }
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

    /// A client is told its account's limit, but not the server's.
    async fn size(&self) -> Result<StoreSize> {
        let bytes = self.info(LOG).await?.state.bytes + self.info(DOCUMENTS).await?.state.bytes;
        let account = self.context.query_account().await.context("JetStream did not describe the account")?;
        let limit =
            account.limits.max_storage.and_then(|limit| u64::try_from(limit).ok()).filter(|limit| *limit > 0);
        // The account counts each replica.
        let copies = (account.storage as f64 / bytes.max(1) as f64).round().clamp(1.0, 5.0) as u64;
        Ok(StoreSize { bytes, free: limit.map(|limit| limit.saturating_sub(account.storage) / copies) })
    }

    async fn keep_reserve(&self, size: StoreSize, was_full: bool) -> Result<()> {
        let blanks = |bytes: u64| Bytes::from(vec![b' '; bytes as usize]);
        // In steps, so that it is seldom written.
        let wanted =
            (size.bytes / 16).next_power_of_two().clamp(*RESERVE_BYTES.start(), *RESERVE_BYTES.end());
        if was_full {
            // Only a write shows whether there is room.
            let probed = self.save(PROBE, 1, blanks(wanted)).await;
            self.remove(PROBE).await.and(probed)?;
        }
        match self.head(RESERVE).await?.map(|(_, head)| head.version) {
            Some(kept) if kept >= wanted => Ok(()),
            Some(_) => self.save(RESERVE, wanted, blanks(wanted)).await,
            None => {
                self.save(RESERVE, wanted, blanks(wanted)).await?;
                if was_full { self.keep_reserve(size, true).await } else { Ok(()) }
            }
        }
    }

    async fn release_reserve(&self) -> Result<()> {
        self.remove(RESERVE).await
    }
}
