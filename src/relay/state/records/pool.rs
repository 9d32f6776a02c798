//! The calls that share their sampling quota: those of one session. A request to the direct door names
//! no session, so a server that has that door has one pool for all its sessions.

use std::collections::{BTreeMap, BTreeSet};

use super::quota::Quota;
use crate::config::Rules;
use crate::domain::ModelKind;
use crate::relay::state::ids::{CallId, SamplingId};

#[derive(Default, PartialEq)]
pub(crate) struct Pool {
    pub(crate) quota: Quota,
    embeddings: Quota,
    /// The open calls of each tool, prompt or resource, oldest first.
    subjects: BTreeMap<String, Vec<CallId>>,
    /// Sampling requests in the gate that may belong to any older call.
    pub(crate) waiting: BTreeSet<SamplingId>,
}

impl Pool {
    pub(crate) fn quota_of(&mut self, kind: ModelKind) -> &mut Quota {
        match kind {
            ModelKind::Completion => &mut self.quota,
            ModelKind::Embedding => &mut self.embeddings,
        }
    }

    pub(crate) fn join(&mut self, call: CallId, subject: &str) {
        self.quota.open(call.0, 0);
        self.embeddings.open(call.0, 0);
        self.subjects.entry(subject.into()).or_default().push(call);
    }

    /// Returns the sampling requests that no open call could own any more.
    pub(crate) fn leave(&mut self, call: CallId, subject: &str, rules: &Rules) -> Vec<SamplingId> {
        self.quota.close(call.0, rules.max_per_call);
        self.embeddings.close(call.0, rules.max_embeddings_per_call);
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
        self.embeddings.merge(other.embeddings);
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
