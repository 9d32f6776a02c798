//! The store in parts that fit a message, since only the keeper may touch it. Both ends are here.

use std::ops::Range;

use anyhow::{Result, bail};
use async_trait::async_trait;
use bytes::Bytes;

use crate::config::digest;
use crate::domain::Name;
use crate::keeper::log::ENTRIES_PER_READ;
use crate::protocol::{DocumentPart, Keeper, LogPart};
use crate::store::StoreReader;

/// With one more entry of the largest size, a part still fits NATS's default `max_payload`.
const PART_BYTES: usize = 384 << 10;
const ATTEMPTS: usize = 5;

pub(crate) async fn log_part(store: &dyn StoreReader, range: Range<u64>) -> Result<LogPart> {
    let bounds = store.bounds().await?;
    let (mut unread, mut entries, mut bytes) =
        (range.start.max(bounds.start)..range.end.min(bounds.end), Vec::new(), 0);
    while !unread.is_empty() && bytes < PART_BYTES {
        // An entry may hold one record or hundreds, so read about as many as should fill the part.
        let count = ((PART_BYTES - bytes) * entries.len() / bytes.max(1)).clamp(1, ENTRIES_PER_READ as usize);
        let end = unread.end.min(unread.start + count as u64);
        for (number, entry) in store.read_in_bulk(unread.start..end).await? {
            if bytes < PART_BYTES {
                bytes += entry.len();
                entries.push((number, entry));
            }
        }
        unread.start = end;
    }
    Ok(LogPart { bounds, entries })
}

pub(crate) async fn document_part(
    store: &dyn StoreReader,
    name: &str,
    offset: usize,
) -> Result<Option<DocumentPart>> {
    let Some(document) = store.load(name).await? else { return Ok(None) };
    let rest = str::from_utf8(&document)?.get(offset..).unwrap_or_default();
    let text = &rest[..rest.floor_char_boundary(PART_BYTES)];
    Ok(Some(DocumentPart { digest: digest(&document), text: text.into(), is_last: text.len() == rest.len() }))
}

/// The keeper's store, as an operator can read it.
pub(crate) struct ThroughKeeper<'a>(pub(crate) &'a Keeper);

#[async_trait]
impl StoreReader for ThroughKeeper<'_> {
    async fn bounds(&self) -> Result<Range<u64>> {
        Ok(self.0.read_log(0..0).await?.bounds)
    }

    async fn read(&self, mut range: Range<u64>) -> Result<Vec<(u64, Bytes)>> {
        let mut entries = Vec::new();
        while !range.is_empty() {
            let part = self.0.read_log(range.clone()).await?.entries;
            range.start = part.last().map_or(range.end, |(number, _)| number + 1);
            entries.extend(part);
        }
        Ok(entries)
    }

    async fn load(&self, name: &str) -> Result<Option<Bytes>> {
        'replaced: for _ in 0..ATTEMPTS {
            let (mut text, mut digest) = (String::new(), None);
            while let Some(part) = self.0.read_document(Name::nearest(name), text.len()).await? {
                if *digest.get_or_insert_with(|| part.digest.clone()) != part.digest {
                    continue 'replaced;
                }
                text += &part.text;
                if part.is_last {
                    return Ok(Some(text.into()));
                }
            }
            return Ok(None);
        }
        bail!("document {name} keeps changing")
    }
}
