//! The calls that share their sampling quota: those of one session. A request to the direct door names
//! no session, so a server that has that door has one pool for all its sessions.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::quota::Quota;
use crate::config::Rules;
use crate::domain::{ModelKind, Origin};
use crate::relay::state::ids::{CallId, SamplingId};

#[derive(Default, PartialEq)]
pub(crate) struct Pool {
    pub(crate) quota: Quota,
    embeddings: Quota,
    /// The open calls of each tool and user, oldest first.
    origins: BTreeMap<Origin, Vec<CallId>>,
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

    pub(crate) fn join(&mut self, call: CallId, origins: impl Iterator<Item = Origin>) {
        self.quota.open(call.0, 0);
        self.embeddings.open(call.0, 0);
        origins.for_each(|origin| self.origins.entry(origin).or_default().push(call));
    }

    /// Returns the sampling requests that no open call could own any more.
    pub(crate) fn leave(
        &mut self,
        call: CallId,
        origins: impl Iterator<Item = Origin>,
        rules: &Rules,
    ) -> Vec<SamplingId> {
        self.quota.close(call.0, rules.max_per_call);
        self.embeddings.close(call.0, rules.max_embeddings_per_call);
        for origin in origins {
            if let Entry::Occupied(mut calls) = self.origins.entry(origin)
                && let Ok(index) = calls.get().binary_search(&call)
            {
                calls.get_mut().remove(index);
                if calls.get().is_empty() {
                    calls.remove();
                }
            }
        }
        let oldest = self.quota.oldest_call().unwrap_or(u64::MAX);
        self.waiting.range(..SamplingId(oldest)).copied().collect()
    }

    pub(crate) fn merge(&mut self, mut other: Self) {
        self.quota.merge(other.quota);
        self.embeddings.merge(other.embeddings);
        self.waiting.append(&mut other.waiting);
        for (origin, calls) in other.origins {
            let all = self.origins.entry(origin).or_default();
            all.extend(calls);
            all.sort();
        }
    }

    /// Those of the open calls, each once, the oldest call's first.
    pub(crate) fn origins(&self) -> Vec<Origin> {
        let mut origins: Vec<_> = self.origins.iter().collect();
        origins.sort_by_key(|(_, calls)| calls.first());
        origins.into_iter().map(|(origin, _)| origin.clone()).collect()
    }

    pub(crate) fn has_several_users(&self) -> bool {
        let mut users = self.origins.keys().map(|origin| &origin.user);
        users.next().is_some_and(|first| users.any(|user| user != first))
    }

    /// Whether a request that names no call, but may be this one's, is in the gate.
    pub(crate) fn has_waiting_since(&self, call: CallId) -> bool {
        self.waiting.last().is_some_and(|newest| newest.0 > call.0)
    }
}
