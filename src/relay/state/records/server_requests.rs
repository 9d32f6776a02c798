//! The ids of a legacy server's sampling requests, so that one that is replayed is answered once.

use std::collections::{HashMap, VecDeque};

use crate::mcp::Id;
use crate::relay::state::ids::SamplingId;

const REMEMBERED_IDS: usize = 1024;

#[derive(Default)]
pub(crate) struct ServerRequests {
    running: HashMap<Id, SamplingId>,
    done: VecDeque<Id>,
}

impl ServerRequests {
    pub(crate) fn begin(&mut self, id: Id, sampling: SamplingId) {
        self.running.insert(id, sampling);
    }

    pub(crate) fn is_running(&self, id: &Id) -> bool {
        self.running.contains_key(id)
    }

    pub(crate) fn is_done(&self, id: &Id) -> bool {
        self.done.contains(id)
    }

    /// `None` unless it was running.
    pub(crate) fn finish(&mut self, id: &Id) -> Option<SamplingId> {
        let (id, sampling) = self.running.remove_entry(id)?;
        if self.done.len() == REMEMBERED_IDS {
            self.done.pop_front();
        }
        self.done.push_back(id);
        Some(sampling)
    }
}
