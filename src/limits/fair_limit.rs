//! The jobs that a process holds for many sidecars, bounded in number and in bytes. It has no queue:
//! a job gets a slot at once, or is rejected.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::domain::Who;

/// A job is offered again within this time.
const REMEMBER_FOR: Duration = Duration::from_secs(1);
/// Each offer looks at them all.
const MAX_REJECTED: usize = 256;

#[derive(Clone)]
pub struct FairLimit(Arc<Mutex<State>>);

/// Held until it is dropped.
pub struct FairPermit {
    limit: FairLimit,
    who: Who,
    size: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    Headroom,
    RoundRobin,
}

struct State {
    rule: Rule,
    /// What even the smallest job counts as, which bounds their number.
    least: usize,
    whole: usize,
    free: usize,
    shares: HashMap<Who, Share>,
    /// With the size that each asked for, and when.
    rejected: HashMap<Who, (usize, Instant)>,
    swept: Instant,
}

/// Ordered as slots are given: first to who holds least, and then to who has gone longest without.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Share {
    held: usize,
    served: Option<Instant>,
}

impl FairLimit {
    /// For slots that are plenty. Nobody gets more than is then left free, so a newcomer finds some.
    pub fn with_headroom(slots: usize, bytes: usize) -> Self {
        Self::new(Rule::Headroom, slots, bytes)
    }

    /// For slots that are scarce, and that one server alone may fill. Those that come free are kept
    /// for whoever was just rejected and holds fewer.
    pub fn round_robin(slots: usize) -> Self {
        Self::new(Rule::RoundRobin, slots, 0)
    }

    fn new(rule: Rule, slots: usize, bytes: usize) -> Self {
        let least = (bytes / slots.max(1)).max(1);
        let (whole, shares, rejected) = (least * slots, HashMap::new(), HashMap::new());
        let state = State { rule, least, whole, free: whole, shares, rejected, swept: Instant::now() };
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn try_acquire(&self, who: &Who, bytes: usize) -> Option<FairPermit> {
        let (mut state, now) = (self.0.lock(), Instant::now());
        state.sweep(now);
        let size = bytes.max(state.least).min(state.whole);
        if state.free < size + state.reserved_for_others(who, size, now) {
            state.reject(who, size, now);
            return None;
        }
        state.rejected.remove(who);
        state.free -= size;
        let share = state.shares.entry(who.clone()).or_default();
        *share = Share { held: share.held + size, served: Some(now) };
        Some(FairPermit { limit: self.clone(), who: who.clone(), size })
    }
}

impl State {
    /// What must still be free once `who` has `size` more.
    fn reserved_for_others(&self, who: &Who, size: usize, now: Instant) -> usize {
        let share = |who| self.shares.get(who).copied().unwrap_or_default();
        let own = share(who);
        if self.rule == Rule::Headroom {
            return if own.held == 0 { 0 } else { own.held + size };
        }
        let ahead = self
            .rejected
            .iter()
            .filter(|(other, (_, when))| now - *when < REMEMBER_FOR && share(other) < own);
        // They may have found another worker, so half of the slots stay in use.
        ahead.map(|(_, (size, _))| size).sum::<usize>().min(self.whole.div_ceil(2))
    }

    fn reject(&mut self, who: &Who, size: usize, now: Instant) {
        let is_noted = self.rejected.len() < MAX_REJECTED || self.rejected.contains_key(who);
        if self.rule == Rule::RoundRobin && is_noted {
            self.rejected.insert(who.clone(), (size, now));
        }
    }

    fn sweep(&mut self, now: Instant) {
        if now - self.swept >= REMEMBER_FOR {
            self.swept = now;
            self.shares.retain(|_, share| {
                share.held > 0 || share.served.is_some_and(|when| now - when < REMEMBER_FOR)
            });
            self.rejected.retain(|_, (_, when)| now - *when < REMEMBER_FOR);
        }
    }
}

impl Drop for FairPermit {
    fn drop(&mut self) {
        let mut state = self.limit.0.lock();
        state.free += self.size;
        if let Some(share) = state.shares.get_mut(&self.who) {
            *share = Share { held: share.held - self.size, served: Some(Instant::now()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn who(server: &str) -> Who {
        Who::from_subject(&format!("support.triage.{server}")).unwrap()
    }

    fn fill(limit: &FairLimit, server: &str, bytes: usize) -> Vec<FairPermit> {
        std::iter::from_fn(|| limit.try_acquire(&who(server), bytes)).collect()
    }

    #[test]
    fn large_jobs_reach_the_limit_sooner_and_any_job_fits_alone() {
        let counts =
            [1, 250, 5000].map(|bytes| fill(&FairLimit::with_headroom(10, 1000), "flood", bytes).len());
        assert_eq!(counts, [5, 2, 1]);
    }

    #[test]
    fn each_flood_leaves_as_much_as_it_takes() {
        let limit = FairLimit::with_headroom(64, 64);
        let floods = ["a", "b", "c"].map(|server| fill(&limit, server, 1));
        assert_eq!(floods.each_ref().map(Vec::len), [32, 16, 8]);
        assert!(limit.try_acquire(&who("calm"), 8).is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_free_slot_is_kept_for_who_was_rejected() {
        for slots in [1, 8] {
            let limit = FairLimit::round_robin(slots);
            let mut flood = fill(&limit, "flood", 1);
            assert!(limit.try_acquire(&who("calm"), 1).is_none());
            flood.pop();
            assert!(limit.try_acquire(&who("flood"), 1).is_none());
            assert!(limit.try_acquire(&who("calm"), 1).is_some());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn those_who_never_come_back_keep_half_of_the_slots_for_a_moment() {
        let limit = FairLimit::round_robin(8);
        let flood = fill(&limit, "flood", 1);
        assert!((0..20).all(|number| limit.try_acquire(&who(&format!("gone{number}")), 1).is_none()));
        drop(flood);
        assert_eq!(fill(&limit, "flood", 1).len(), 4);
        tokio::time::advance(REMEMBER_FOR).await;
        assert_eq!(fill(&limit, "other", 1).len(), 8);
        let state = limit.0.lock();
        assert_eq!((state.shares.len(), state.rejected.len()), (1, 1));
    }
}
