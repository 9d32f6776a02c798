//! A peer's bytes, counted against its account for as long as any slice of them lives.

use std::ops::Deref;

use bytes::Bytes;

use super::capacity::{Account, Exhausted, Permit};
use crate::mcp::with_guard;

/// What a message holds besides its bytes: its frame, its event, and its place in a queue.
pub const MESSAGE_OVERHEAD: usize = 640;
const LARGE: usize = 2 << 20;

/// It copies what it is given. A slice of a connection's read buffer would keep all of that buffer alive.
pub struct Buffer {
    bytes: Vec<u8>,
    permit: Permit,
}

impl Buffer {
    pub fn new(memory: &Account) -> Self {
        Self { bytes: Vec::new(), permit: memory.take(0) }
    }

    /// Makes room at once for a length that is known.
    pub fn try_reserve(&mut self, length: usize) -> Result<(), Exhausted> {
        self.permit.try_grow_to(cost(length))?;
        self.bytes.reserve_exact(length.saturating_sub(self.bytes.len()));
        Ok(())
    }

    pub fn try_extend(&mut self, more: &[u8]) -> Result<(), Exhausted> {
        self.permit.try_grow_to(cost(self.bytes.len() + more.len()))?;
        let capacity = self.bytes.capacity();
        self.bytes.extend_from_slice(more);
        // The allocator would keep each block that was outgrown for a while, and no account counts those.
        if capacity >= LARGE && self.bytes.capacity() > capacity {
            mimalloc::collect(true);
        }
        Ok(())
    }

    pub fn freeze(self) -> Bytes {
        with_guard(self.bytes, self.permit)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Twice its length: for the spare room while it grows, and later for one edited copy.
fn cost(length: usize) -> usize {
    2 * length + MESSAGE_OVERHEAD
}
