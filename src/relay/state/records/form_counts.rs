//! How many forms a call has shown so far, if its rounds pass untouched. Such a call carries no token of
//! Sluice's, so its next round is recognised by its subject, its arguments and the server's own state.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use tokio::time::Instant;

use crate::mcp::{Frame, Member};

#[derive(Default)]
pub(crate) struct FormCounts {
    counts: HashMap<u64, (u32, Instant)>,
    hasher: RandomState,
}

impl FormCounts {
    pub(crate) fn len(&self) -> usize {
        self.counts.len()
    }

    pub(crate) fn insert(&mut self, request: &Frame, result: &Frame, used: u32, expires: Instant) {
        self.counts.insert(self.key(request, result), (used, expires));
    }

    /// The count that a new request goes on from.
    pub(crate) fn take(&mut self, request: &Frame) -> u32 {
        if request.member(Member::InputResponses).or(request.member(Member::RequestState)).is_none() {
            return 0;
        }
        self.counts.remove(&self.key(request, request)).map_or(0, |(used, _)| used)
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.counts.retain(|_, (_, expires)| *expires > now);
    }

    fn key(&self, request: &Frame, with_state: &Frame) -> u64 {
        let state = with_state.string(Member::RequestState);
        self.hasher.hash_one((request.subject(), request.member(Member::Arguments), state))
    }
}
