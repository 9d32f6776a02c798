//! The per-call quota, for requests that do not always say which call they belong to.
//!
//! Such a request joins a pool, and is allowed if every request in the pool could still be given to
//! a call that was open when it was made. So honest calls are never refused, in whatever order they
//! start and end, and N calls never get more than N quotas.

use std::collections::{BTreeMap, VecDeque};

use crate::domain::QuotaStatus;

/// Calls and requests are numbered in the order in which they began.
#[derive(Default, PartialEq)]
pub(crate) struct Quota {
    /// How many requests are known to be each open call's.
    used: BTreeMap<u64, u32>,
    used_in_all: u64,
    pool: VecDeque<u64>,
    /// The requests past the quota, for each open call that has had any. Pooled ones count as the oldest's.
    refused: BTreeMap<u64, u32>,
    refused_in_all: u64,
}

impl Quota {
    pub(crate) fn open(&mut self, call: u64, used: u32) {
        self.used.insert(call, used);
        self.used_in_all += u64::from(used);
    }

    pub(crate) fn used(&self, call: u64) -> u32 {
        self.used.get(&call).copied().unwrap_or(0)
    }

    pub(crate) fn oldest_call(&self) -> Option<u64> {
        self.used.keys().next().copied()
    }

    /// Oldest first.
    pub(crate) fn calls(&self) -> impl ExactSizeIterator<Item = u64> {
        self.used.keys().copied()
    }

    /// Whether the pool has room for one more.
    pub(crate) fn pooled_status(&self, limit: u32) -> QuotaStatus {
        let room_in_all = (self.used.len() as u64 * u64::from(limit)).saturating_sub(self.used_in_all);
        match self.used.len() {
            0 => QuotaStatus::NoCall,
            _ if self.pool.len() as u64 >= room_in_all => QuotaStatus::Exceeded,
            _ => QuotaStatus::Within,
        }
    }

    /// Counts `request` against its call, or against the pool. Returns its number in the call too, which is
    /// above the limit exactly if it is refused. In a pool of several calls, that is their average.
    pub(crate) fn take(&mut self, request: u64, call: Option<u64>, limit: u32) -> (QuotaStatus, u32) {
        let earlier = match call.filter(|_| self.used.len() > 1) {
            Some(call) => {
                u64::from(self.used(call)) + u64::from(self.refused.get(&call).copied().unwrap_or(0))
            }
            None => {
                (self.used_in_all + self.pool.len() as u64 + self.refused_in_all)
                    / self.used.len().max(1) as u64
            }
        };
        let (status, number) =
            (self.try_take(request, call, limit), u32::try_from(earlier + 1).unwrap_or(u32::MAX));
        let Some(call) = call.or(self.oldest_call()).filter(|_| status == QuotaStatus::Exceeded) else {
            return (status, number.min(limit));
        };
        let refused = self.refused.entry(call).or_default();
        self.refused_in_all += u64::from(*refused < u32::MAX);
        *refused = refused.saturating_add(1);
        (status, number.max(limit.saturating_add(1)))
    }

    fn try_take(&mut self, request: u64, call: Option<u64>, limit: u32) -> QuotaStatus {
        let Some(call) = call else {
            let status = self.pooled_status(limit);
            self.pool.extend((status == QuotaStatus::Within).then_some(request));
            return status;
        };
        let Some(&used) = self.used.get(&call) else { return QuotaStatus::NoCall };
        if used >= limit || !self.pool_fits_without_one_of(call, limit) {
            return QuotaStatus::Exceeded;
        }
        self.used.insert(call, used + 1);
        self.used_in_all += 1;
        QuotaStatus::Within
    }

    /// The call takes with it the oldest pooled requests of its life, up to its unused quota.
    pub(crate) fn close(&mut self, call: u64, limit: u32) {
        let Some(used) = self.used.remove(&call) else { return };
        self.used_in_all -= u64::from(used);
        self.refused_in_all -= self.refused.remove(&call).map_or(0, u64::from);
        let first = self.pool.partition_point(|request| *request < call);
        self.pool.drain(first..self.pool.len().min(first + limit.saturating_sub(used) as usize));
        // Any that no open call could own are left only when the limit was lowered meanwhile.
        let oldest = self.oldest_call().unwrap_or(u64::MAX);
        self.pool.drain(..self.pool.partition_point(|request| *request < oldest));
    }

    /// Takes over the calls and requests of a quota that is numbered from the same counter.
    pub(crate) fn merge(&mut self, mut other: Self) {
        self.used.append(&mut other.used);
        self.used_in_all += other.used_in_all;
        self.refused.append(&mut other.refused);
        self.refused_in_all += other.refused_in_all;
        self.pool.append(&mut other.pool);
        self.pool.make_contiguous().sort();
    }

    /// A pooled request can only be an older call's. So at each call's start, the requests before it
    /// must fit in the room of the calls before it.
    fn pool_fits_without_one_of(&self, taker: u64, limit: u32) -> bool {
        if self.pool.is_empty() {
            return true;
        }
        let mut room = 0;
        let next_starts = self.used.keys().copied().skip(1).chain([u64::MAX]);
        self.used.iter().zip(next_starts).all(|((&call, &used), next_start)| {
            room += limit.saturating_sub(used + u32::from(call == taker)) as usize;
            self.pool.partition_point(|request| *request < next_start) <= room
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LIMIT: u32 = 3;

    /// Steps are (what to do, to which open call, whether a request names its call). Returns how many
    /// calls there were, and the status of each request.
    fn play(steps: &[(u8, usize, bool)], honest: bool) -> (usize, Vec<QuotaStatus>) {
        let (mut quota, mut open, mut calls, mut statuses) = (Quota::default(), Vec::new(), 0, Vec::new());
        for (number, &(action, pick, named)) in (1..).zip(steps) {
            let index = pick % open.len().max(1);
            if action == 0 || open.is_empty() {
                quota.open(number, 0);
                open.push((number, 0));
                calls += 1;
            } else if action == 1 {
                quota.close(open.remove(index).0, LIMIT);
            } else if !honest || open[index].1 < LIMIT {
                open[index].1 += 1;
                let (status, in_call) = quota.take(number, named.then_some(open[index].0), LIMIT);
                // A replay goes by the number alone.
                assert_eq!(status, QuotaStatus::of(in_call, LIMIT));
                statuses.push(status);
            }
        }
        (calls, statuses)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn honest_calls_are_never_refused(steps in prop::collection::vec((0..7u8, any::<usize>(), any::<bool>()), 0..200)) {
            prop_assert!(play(&steps, true).1.iter().all(|status| *status == QuotaStatus::Within));
        }

        #[test]
        fn n_calls_never_get_more_than_n_quotas(steps in prop::collection::vec((0..20u8, any::<usize>(), any::<bool>()), 0..200)) {
            let (calls, statuses) = play(&steps, false);
            prop_assert!(statuses.iter().filter(|status| **status == QuotaStatus::Within).count() <= calls * LIMIT as usize);
        }
    }

    #[test]
    fn a_greedy_call_cannot_use_the_quota_of_a_later_one_by_naming_itself() {
        let mut quota = Quota::default();
        quota.open(1, 0);
        assert_eq!(quota.take(2, None, 1).0, QuotaStatus::Within);
        quota.open(3, 0);
        assert_eq!(quota.take(4, Some(1), 1).0, QuotaStatus::Exceeded);
        assert_eq!(quota.take(5, Some(3), 1).0, QuotaStatus::Within);
    }
}
