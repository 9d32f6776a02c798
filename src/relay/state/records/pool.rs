//! The calls that share their sampling quota: those of one session. A request to the direct door names
//! no session, so a server that has that door has one pool for all its sessions.

use std::collections::{BTreeMap, BTreeSet};

use super::quota::Quota;
use crate::relay::state::ids::{CallId, SamplingId};

#[derive(Default, PartialEq)]
pub(crate) struct Pool {
    pub(crate) quota: Quota,
    /// The open calls of each tool, prompt or resource, oldest first.
    subjects: BTreeMap<String, Vec<CallId>>,
    /// Sampling requests in the gate that may belong to any older call.
    pub(crate) waiting: BTreeSet<SamplingId>,
}

impl Pool {
    pub(crate) fn join(&mut self, call: CallId, subject: &str) {
        self.quota.open(call.0, 0);
        self.subjects.entry(subject.into()).or_default().push(call);
    }

    /// Returns the sampling requests that no open call could own any more.
    pub(crate) fn leave(&mut self, call: CallId, subject: &str, limit: u32) -> Vec<SamplingId> {
        self.quota.close(call.0, limit);
        if let Some(calls) = self.subjects.get_mut(subject)
            && let Ok(index) = calls.binary_search(&call)
        {
            calls.remove(index);
            if calls.is_empty() {
                self.subjects.remove(subject);
            }
        }
        let oldest = self.quota.oldest_call().unwrap_or(u64::MAX);
        self.waiting.range(..SamplingId(oldest)).copied().collect()
    }

    pub(crate) fn merge(&mut self, mut other: Self) {
        self.quota.merge(other.quota);
        self.waiting.append(&mut other.waiting);
        for (subject, calls) in other.subjects {
            let all = self.subjects.entry(subject).or_default();
            all.extend(calls);
            all.sort();
        }
    }

    /// What the open calls are of, each once, the oldest call's first.
    pub(crate) fn subjects(&self) -> Vec<String> {
        let mut subjects: Vec<_> = self.subjects.iter().collect();
        subjects.sort_by_key(|(_, calls)| calls.first());
        subjects.into_iter().map(|(subject, _)| subject.clone()).collect()
    }

    /// Whether a request that names no call, but may be this one's, is in the gate.
    pub(crate) fn has_waiting_since(&self, call: CallId) -> bool {
        self.waiting.last().is_some_and(|newest| newest.0 > call.0)
    }
}
