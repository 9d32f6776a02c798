//! What others may know of the keeper's store: which one it is, and its contents for a backup.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};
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
pub struct LogPart {
    pub bounds: Range<u64>,
    /// Each with its number, as the store has it.
    pub entries: Vec<(u64, Bytes)>,
}

/// A part crosses the broker as bytes, since inside a JSON message each entry would be parsed twice more.
impl LogPart {
    /// No JSON begins with it.
    const MARK: u8 = 0;

    pub fn encode(&self) -> Bytes {
        let size: usize = self.entries.iter().map(|(_, entry)| entry.len() + 16).sum();
        let mut message = BytesMut::with_capacity(size + 17);
        message.put_u8(Self::MARK);
        message.put_u64(self.bounds.start);
        message.put_u64(self.bounds.end);
        for (number, entry) in &self.entries {
            message.put_u64(*number);
            message.put_u64(entry.len() as u64);
            message.put_slice(entry);
        }
        message.freeze()
    }

    /// `None` if the message is something else.
    pub fn decode(mut message: Bytes) -> Option<Self> {
        message.try_get_u8().ok().filter(|mark| *mark == Self::MARK)?;
        let (bounds, mut entries) = (message.try_get_u64().ok()?..message.try_get_u64().ok()?, Vec::new());
        while !message.is_empty() {
            let number = message.try_get_u64().ok()?;
            let length = message.try_get_u64().ok().filter(|length| *length <= message.len() as u64)?;
            entries.push((number, message.split_to(length as usize)));
        }
        Some(Self { bounds, entries })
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
