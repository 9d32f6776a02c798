//! A line or an event that arrives in pieces.

use bytes::Bytes;

use crate::limits::{Account, Buffer, MESSAGE_OVERHEAD};
use crate::mcp::{Message, MessageId, Outline, Unreadable};

/// Why a message cannot be read, and whom it was for.
pub type Skipped = (Unreadable, MessageId);

pub(super) struct Partial {
    memory: Account,
    buffer: Buffer,
    /// Set while the rest goes by unheld.
    skipped: Option<Box<(Unreadable, Outline)>>,
}

impl Partial {
    pub(super) fn new(memory: &Account) -> Self {
        Self { memory: memory.clone(), buffer: Buffer::new(memory), skipped: None }
    }

    pub(super) fn memory(&self) -> &Account {
        &self.memory
    }

    /// What is held so far.
    pub(super) fn bytes(&self) -> &[u8] {
        &self.buffer
    }

    pub(super) fn has_begun(&self) -> bool {
        !self.buffer.is_empty() || self.skipped.is_some()
    }

    pub(super) fn push(&mut self, piece: &[u8]) {
        if self.skipped.is_none() && self.buffer.try_extend(piece).is_err() {
            self.skip(Unreadable::NoMemory);
        }
        if let Some((_, outline)) = self.skipped.as_deref_mut() {
            outline.feed(piece);
        }
    }

    /// Frees what is held, and holds none of the rest.
    pub(super) fn skip(&mut self, cause: Unreadable) {
        let held = self.take_buffer();
        self.skipped.get_or_insert_with(|| (cause, Outline::default()).into()).1.feed(&held);
    }

    /// It is complete, and the next may begin.
    pub(super) fn take(&mut self) -> Result<Bytes, Skipped> {
        match self.skipped.take() {
            Some(skipped) => Err((skipped.0, skipped.1.finish())),
            None => Ok(self.take_buffer().freeze()),
        }
    }

    fn take_buffer(&mut self) -> Buffer {
        std::mem::replace(&mut self.buffer, Buffer::new(&self.memory))
    }
}

/// As `Message::parse`. The permit of `bytes` covers one frame, so those of a batch each get their own.
pub fn parse_counted(bytes: Bytes, memory: &Account) -> Result<Message, Unreadable> {
    let frames = match Message::parse(bytes)? {
        Message::Batch(frames) => frames,
        one => return Ok(one),
    };
    let counted = frames.into_iter().map(|frame| Ok(frame.with_guard(memory.try_take(MESSAGE_OVERHEAD)?)));
    counted
        .collect::<Result<_, crate::limits::Exhausted>>()
        .map(Message::Batch)
        .map_err(|_| Unreadable::NoMemory)
}
