//! What others may know of the keeper's store: which one it is, and its contents for a backup.

use std::ops::Range;

use bytes::Bytes;
use serde::ser::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::domain::Change;

/// A store, and how far its log had come. Whoever holds one shows it with each request, so that the keeper
/// learns when its store is another, or has gone back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreMark {
    pub store: String,
    pub entry: u64,
    /// The keeper's. Without it, a sidecar could halt every agent by making up a store.
    pub signature: String,
}

/// The first entries of those that were asked for, as many as fit in a message.
#[derive(Serialize, Deserialize)]
pub struct LogPart {
    pub bounds: Range<u64>,
    pub entries: Vec<(u64, StoredJson)>,
}

/// An entry as the store has it. It is parsed only if it crosses the broker, as a part of the message.
pub struct StoredJson(pub Bytes);

impl Serialize for StoredJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_slice::<&RawValue>(&self.0).map_err(S::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for StoredJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(deserializer)
            .map(|json| Self(String::from(Box::<str>::from(json)).into()))
    }
}

/// As much of a document as fits in a message, from the offset that was asked for.
#[derive(Serialize, Deserialize)]
pub struct DocumentPart {
    /// Of the whole, which may be replaced between two parts.
    pub digest: String,
    pub text: String,
    pub is_last: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RestorePart {
    /// What is recorded at the end. It is the same in each part.
    pub change: Change,
    /// The file's checksum, by which a restore that was broken off is taken up again.
    pub backup: String,
    /// The items before these.
    pub offset: u64,
    pub items: Vec<Box<RawValue>>,
    pub is_last: bool,
}
