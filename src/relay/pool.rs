//! The calls that share their sampling quota: those of one session. A request to the direct door names
//! no session, so a server that has one has a single pool for all.

use std::collections::{BTreeMap, HashMap};

use tokio_util::sync::CancellationToken;

use super::call::Call;
use super::quota::Quota;

#[derive(Default)]
pub(super) struct Pool {
    numbered: u64,
    pub(super) quota: Quota,
    /// The numbers of the open calls of each tool, prompt or resource.
    subjects: HashMap<String, Vec<u64>>,
    /// Sampling requests in the gate that may belong to any older call.
    pub(super) waiting: BTreeMap<u64, CancellationToken>,
}

impl Pool {
    /// Calls and the server's requests are numbered together, in the order in which they begin.
    pub(super) fn next_number(&mut self) -> u64 {
        self.numbered += 1;
        self.numbered
    }

    pub(super) fn join(&mut self, call: &Call) {
        self.quota.open(call.number, 0);
        self.subjects.entry(call.subject.clone()).or_default().push(call.number);
    }

    /// Cancels the sampling requests that no open call could own.
    pub(super) fn leave(&mut self, call: &Call, limit: u32) {
        self.quota.close(call.number, limit);
        if let Some(numbers) = self.subjects.get_mut(&call.subject) {
            numbers.binary_search(&call.number).map_or_default(|index| numbers.remove(index));
            if numbers.is_empty() {
                self.subjects.remove(&call.subject);
            }
        }
        let oldest = self.quota.oldest_call().unwrap_or(u64::MAX);
        while let Some(orphan) = self.waiting.first_entry().filter(|request| *request.key() < oldest) {
            orphan.remove().cancel();
        }
    }

    /// What the open calls are of, each once, the oldest call's first.
    pub(super) fn subjects(&self) -> Vec<String> {
        let mut subjects: Vec<_> = self.subjects.iter().collect();
        subjects.sort_by_key(|(_, numbers)| numbers.first());
        subjects.into_iter().map(|(subject, _)| subject.clone()).collect()
    }

    /// Whether a sampling request that may be this call's is in the gate.
    pub(super) fn is_waiting(&self, call: &Call) -> bool {
        let pooled = self.waiting.last_key_value().is_some_and(|(newest, _)| *newest > call.number);
        (pooled && call.method.is_call()) || call.state.lock().waiting > 0
    }
}
