//! The version that entries, documents and backups begin with.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::StoreReader;

pub(super) const FORMAT: u32 = 2;

/// An entry or a document, whose version comes first so that it can be read without the rest.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let digits =
        bytes.strip_prefix(br#"{"v":"#).and_then(|rest| rest.split(|byte| !byte.is_ascii_digit()).next());
    let version: u32 = digits
        .and_then(|digits| str::from_utf8(digits).ok()?.parse().ok())
        .context("it has no format version")?;
    ensure!(version <= FORMAT, "its format is version {version}, which needs a newer Sluice");
    // The parser would check each string's encoding by itself, and far more slowly.
    Ok(serde_json::from_str(simdutf8::basic::from_utf8(bytes)?)?)
}

pub(super) fn encode(document: &impl Serialize) -> Result<Bytes> {
    #[derive(Serialize)]
    struct Versioned<T> {
        v: u32,
        #[serde(flatten)]
        document: T,
    }
    Ok(serde_json::to_vec(&Versioned { v: FORMAT, document })?.into())
}

pub(super) async fn load<T: DeserializeOwned>(store: &dyn StoreReader, name: &str) -> Result<Option<T>> {
    store
        .load(name)
        .await?
        .map(|bytes| decode(&bytes).with_context(|| format!("document {name}")))
        .transpose()
}
