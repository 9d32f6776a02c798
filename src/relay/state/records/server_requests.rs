//! The ids of a legacy server's sampling requests, so that one that is replayed is answered once.

use std::collections::{BTreeMap, VecDeque};

use crate::limits::{Account, Permit};
use crate::mcp::{Id, fingerprint};
use crate::relay::state::ids::SamplingId;

const REMEMBERED_IDS: usize = 1024;

/// It keeps fingerprints, since a server chooses the length of its ids.
pub(crate) struct ServerRequests {
    running: BTreeMap<u64, SamplingId>,
    done: VecDeque<u64>,
    memory: Permit,
}

impl ServerRequests {
    pub(crate) fn new(memory: &Account) -> Self {
        Self { running: BTreeMap::new(), done: VecDeque::new(), memory: memory.take(0) }
    }

    pub(crate) fn begin(&mut self, id: &Id, sampling: SamplingId) {
        self.running.insert(fingerprint(id), sampling);
    }

    pub(crate) fn is_running(&self, id: &Id) -> bool {
        self.running.contains_key(&fingerprint(id))
    }

    pub(crate) fn is_done(&self, id: &Id) -> bool {
        self.done.contains(&fingerprint(id))
    }

    /// `None` unless it was running.
    pub(crate) fn finish(&mut self, id: &Id) -> Option<SamplingId> {
        let (id, sampling) = self.running.remove_entry(&fingerprint(id))?;
        if self.done.len() == REMEMBERED_IDS {
            self.done.pop_front();
        } else {
            self.memory.grow(size_of_val(&id));
        }
        self.done.push_back(id);
        Some(sampling)
    }
}
