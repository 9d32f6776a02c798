//! A session's open requests, and the quotas of those that are calls.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::call::Call;
use super::quota::Quota;
use crate::config::Rules;

#[derive(Default)]
pub(super) struct Calls {
    numbered: u64,
    /// Each holds one of its server's `limits.openCalls`.
    open: BTreeMap<u64, (Arc<Call>, OwnedSemaphorePermit)>,
    by_task: HashMap<String, Arc<Call>>,
    /// How many open calls there are of each tool, prompt or resource.
    subjects: HashMap<String, u32>,
    pub(super) sampling: Quota,
    pub(super) forms: Quota,
    /// Sampling requests in the gate that may belong to any older call.
    pub(super) pooled: BTreeMap<u64, CancellationToken>,
}

impl Calls {
    /// Calls and sampling requests are numbered together, in the order in which they begin.
    pub(super) fn next_number(&mut self) -> u64 {
        self.numbered += 1;
        self.numbered
    }

    pub(super) fn add(&mut self, call: Arc<Call>, place: OwnedSemaphorePermit, forms_used: u32) {
        if call.method.is_call() {
            self.sampling.open(call.number, 0);
            self.forms.open(call.number, forms_used);
            *self.subjects.entry(call.subject.clone()).or_default() += 1;
        }
        self.open.insert(call.number, (call, place));
    }

    /// Ends a request, and cancels the sampling requests that no open call could own.
    pub(super) fn end(&mut self, call: &Call, rules: &Rules) {
        if self.open.remove(&call.number).is_none() {
            return;
        }
        call.ended.cancel();
        if !call.method.is_call() {
            return;
        }
        self.sampling.close(call.number, rules.max_per_call);
        self.forms.close(call.number, rules.max_elicitations_per_call);
        if let Some(task) = call.task.get() {
            self.by_task.remove(&task.id);
        }
        match self.subjects.get_mut(&call.subject) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.subjects.remove(&call.subject)),
        }
        let oldest = self.sampling.oldest_call().unwrap_or(u64::MAX);
        while let Some(orphan) = self.pooled.first_entry().filter(|request| *request.key() < oldest) {
            orphan.remove().cancel();
        }
    }

    pub(super) fn add_task(&mut self, id: &str, call: &Arc<Call>, rules: &Rules) {
        if let Some(earlier) = self.task(id) {
            self.end(&earlier, rules);
        }
        if self.open.contains_key(&call.number) {
            self.by_task.insert(id.into(), call.clone());
        }
    }

    pub(super) fn task(&self, id: &str) -> Option<Arc<Call>> {
        self.by_task.get(id).cloned()
    }

    /// Oldest first.
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<Call>> {
        self.open.values().map(|(call, _)| call)
    }

    pub(super) fn find(&self, test: impl Fn(&Call) -> bool) -> Option<Arc<Call>> {
        self.iter().find(|call| test(call)).cloned()
    }

    /// What the open calls are of, each once, the oldest call's first.
    pub(super) fn subjects(&self) -> Vec<String> {
        let oldest = self.iter().find(|call| call.method.is_call()).map(|call| &call.subject);
        oldest
            .into_iter()
            .chain(self.subjects.keys().filter(|subject| Some(*subject) != oldest))
            .cloned()
            .collect()
    }

    /// Whether a sampling request that may be this call's is in the gate.
    pub(super) fn is_waiting(&self, call: &Call) -> bool {
        let pooled = self.pooled.last_key_value().is_some_and(|(newest, _)| *newest > call.number);
        call.method.is_call() && (pooled || call.state.lock().waiting > 0)
    }
}
