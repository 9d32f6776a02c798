//! Lets a burst of rows or log lines through one by one, and merges those that follow. No I/O or clock.

use std::hash::Hash;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::time::Instant;

use super::token_bucket::TokenBucket;

const BURST: u32 = 1000;
const PERIOD: Duration = Duration::from_secs(10);

/// A token bucket. Once it is empty, everything is merged until a period passes that stays within the rate.
pub struct Merger<Key, Item> {
    /// Tokens that come back each second.
    rate: u32,
    bucket: TokenBucket,
    period_end: Option<Instant>,
    merged: IndexMap<Key, (Item, u64)>,
}

impl<Key: Eq + Hash, Item> Merger<Key, Item> {
    pub fn new(rate: u32, now: Instant) -> Self {
        Self { rate, bucket: TokenBucket::full(rate, BURST, now), period_end: None, merged: IndexMap::new() }
    }

    /// `None` if the item passes by itself, at the cost of `weight` tokens. Otherwise it is counted with the
    /// first of its key in this period, which is returned.
    pub fn merge(
        &mut self,
        key: Key,
        weight: u32,
        now: Instant,
        item: impl FnOnce() -> Item,
    ) -> Option<&mut Item> {
        if self.period_end.is_none() {
            if self.bucket.try_take(weight, now) {
                return None;
            }
            self.period_end = Some(now + PERIOD);
        }
        let (first, count) = self.merged.entry(key).or_insert_with(|| (item(), 0));
        *count += 1;
        Some(first)
    }

    /// What was merged, each with its count, if the period is over.
    pub fn take_due(&mut self, now: Instant) -> Vec<(Item, u64)> {
        if self.period_end.is_none_or(|end| now < end) {
            return Vec::new();
        }
        let merged = self.take_all();
        let count: u64 = merged.iter().map(|(_, count)| count).sum();
        self.period_end = (count > u64::from(self.rate) * PERIOD.as_secs()).then_some(now + PERIOD);
        merged
    }

    pub fn take_all(&mut self) -> Vec<(Item, u64)> {
        self.merged.drain(..).map(|(_, merged)| merged).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many passed.
    fn send(merger: &mut Merger<usize, usize>, count: usize, now: Instant) -> usize {
        (0..count).filter(|number| merger.merge(number % 2, 1, now, || *number).is_none()).count()
    }

    #[test]
    fn a_flood_is_merged_by_key_for_as_long_as_it_lasts() {
        let start = Instant::now();
        let mut merger = Merger::new(1, start);
        assert_eq!(send(&mut merger, 1500, start), 1000);
        assert_eq!(merger.take_due(start + PERIOD / 2), []);
        assert_eq!(merger.take_due(start + PERIOD), [(1000, 250), (1001, 250)]);

        assert_eq!(send(&mut merger, 3, start + PERIOD), 0);
        assert_eq!(merger.take_due(start + PERIOD * 2), [(0, 2), (1, 1)]);
        assert_eq!(send(&mut merger, 30, start + PERIOD * 2), 20);
    }
}
