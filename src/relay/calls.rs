//! A session's open requests.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::call::Call;
use super::pool::Pool;
use super::quota::Quota;
use crate::config::Rules;

/// Locks are taken in this order: these, their pool, a call's state.
pub(super) struct Calls {
    /// Each holds one of its server's `limits.openCalls`.
    open: BTreeMap<u64, (Arc<Call>, OwnedSemaphorePermit)>,
    by_task: HashMap<String, Arc<Call>>,
    pub(super) pool: Arc<Mutex<Pool>>,
    pub(super) forms: Quota,
}

impl Calls {
    pub(super) fn new(pool: Arc<Mutex<Pool>>) -> Self {
        Self { open: BTreeMap::new(), by_task: HashMap::new(), pool, forms: Quota::default() }
    }

    pub(super) fn add(
        &mut self,
        numbered: impl FnOnce(u64) -> Call,
        place: OwnedSemaphorePermit,
        forms_used: u32,
    ) -> Arc<Call> {
        let mut pool = self.pool.lock();
        let call = Arc::new(numbered(pool.next_number()));
        if call.method.is_call() {
            pool.join(&call);
            self.forms.open(call.number, forms_used);
        }
        self.open.insert(call.number, (call.clone(), place));
        call
    }

    pub(super) fn end(&mut self, call: &Call, rules: &Rules) {
        if self.open.remove(&call.number).is_none() {
            return;
        }
        call.ended.cancel();
        if call.method.is_call() {
            self.pool.lock().leave(call, rules.max_per_call);
            self.forms.close(call.number, rules.max_elicitations_per_call);
            call.task.get().map(|task| self.by_task.remove(&task.id));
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
}
