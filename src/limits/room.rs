//! The jobs that a process holds for many sidecars, bounded in number and in bytes. It has no queue:
//! a job gets a place at once, or is turned away.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::domain::Who;

/// A sidecar offers a job again within this time.
const MEMORY: Duration = Duration::from_secs(1);
/// Each offer looks at them all.
const MAX_TURNED_AWAY: usize = 256;

#[derive(Clone)]
pub struct Room(Arc<Mutex<State>>);

/// Held until it is dropped.
pub struct Place {
    room: Room,
    who: Who,
    size: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    Headroom,
    NextPlace,
}

struct State {
    rule: Rule,
    /// What even the smallest job counts as, which bounds their number.
    least: usize,
    whole: usize,
    free: usize,
    shares: HashMap<Who, Share>,
    /// With the size that each asked for, and when.
    turned_away: HashMap<Who, (usize, Instant)>,
    swept: Instant,
}

/// Ordered as places are given: first to who holds least, and then to who has gone longest without.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Share {
    held: usize,
    served: Option<Instant>,
}

impl Room {
    /// For places that are plenty. Nobody gets more than is then left free, so a newcomer finds some.
    pub fn with_headroom(places: usize, bytes: usize) -> Self {
        Self::new(Rule::Headroom, places, bytes)
    }

    /// For places that are scarce, and that one server alone may fill. Those that come free are kept
    /// for whoever was just turned away and holds fewer.
    pub fn in_turn(places: usize, bytes: usize) -> Self {
        Self::new(Rule::NextPlace, places, bytes)
    }

    fn new(rule: Rule, places: usize, bytes: usize) -> Self {
        let least = (bytes / places.max(1)).max(1);
        let (whole, shares, turned_away) = (least * places, HashMap::new(), HashMap::new());
        let state = State { rule, least, whole, free: whole, shares, turned_away, swept: Instant::now() };
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn take(&self, who: &Who, bytes: usize) -> Option<Place> {
        let (mut state, now) = (self.0.lock(), Instant::now());
        state.sweep(now);
        let size = bytes.max(state.least).min(state.whole);
        if state.free < size + state.kept_from(who, size, now) {
            state.turn_away(who, size, now);
            return None;
        }
        state.turned_away.remove(who);
        state.free -= size;
        let share = state.shares.entry(who.clone()).or_default();
        *share = Share { held: share.held + size, served: Some(now) };
        Some(Place { room: self.clone(), who: who.clone(), size })
    }
}

impl State {
    /// What must still be free once `who` has `size` more.
    fn kept_from(&self, who: &Who, size: usize, now: Instant) -> usize {
        let share = |who| self.shares.get(who).copied().unwrap_or_default();
        let own = share(who);
        if self.rule == Rule::Headroom {
            return if own.held == 0 { 0 } else { own.held + size };
        }
        let ahead =
            self.turned_away.iter().filter(|(other, (_, when))| now - *when < MEMORY && share(other) < own);
        // They may have found another worker, so half of the places stay in use.
        ahead.map(|(_, (size, _))| size).sum::<usize>().min(self.whole / 2)
    }

    fn turn_away(&mut self, who: &Who, size: usize, now: Instant) {
        let is_noted = self.turned_away.len() < MAX_TURNED_AWAY || self.turned_away.contains_key(who);
        if self.rule == Rule::NextPlace && is_noted {
            self.turned_away.insert(who.clone(), (size, now));
        }
    }

    fn sweep(&mut self, now: Instant) {
        if now - self.swept >= MEMORY {
            self.swept = now;
            self.shares
                .retain(|_, share| share.held > 0 || share.served.is_some_and(|when| now - when < MEMORY));
            self.turned_away.retain(|_, (_, when)| now - *when < MEMORY);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut state = self.room.0.lock();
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

    fn fill(room: &Room, server: &str, bytes: usize) -> Vec<Place> {
        std::iter::from_fn(|| room.take(&who(server), bytes)).collect()
    }

    #[test]
    fn large_jobs_fill_a_room_sooner_and_any_job_fits_in_an_empty_one() {
        let counts = [1, 250, 5000].map(|bytes| fill(&Room::in_turn(10, 1000), "flood", bytes).len());
        assert_eq!(counts, [10, 4, 1]);
    }

    #[test]
    fn each_flood_leaves_as_much_as_it_takes() {
        let room = Room::with_headroom(64, 64);
        let floods = ["a", "b", "c"].map(|server| fill(&room, server, 1));
        assert_eq!(floods.each_ref().map(Vec::len), [32, 16, 8]);
        assert!(room.take(&who("calm"), 8).is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_free_place_is_kept_for_who_was_turned_away() {
        for places in [1, 8] {
            let room = Room::in_turn(places, 1000);
            let mut flood = fill(&room, "flood", 1);
            assert!(room.take(&who("calm"), 1).is_none());
            flood.pop();
            assert!(room.take(&who("flood"), 1).is_none());
            assert!(room.take(&who("calm"), 1).is_some());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn those_who_never_come_back_keep_half_of_the_places_for_a_moment() {
        let room = Room::in_turn(8, 1000);
        let flood = fill(&room, "flood", 1);
        assert!((0..20).all(|number| room.take(&who(&format!("gone{number}")), 1).is_none()));
        drop(flood);
        assert_eq!(fill(&room, "flood", 1).len(), 4);
        tokio::time::advance(MEMORY).await;
        assert_eq!(fill(&room, "other", 1).len(), 8);
        let state = room.0.lock();
        assert_eq!((state.shares.len(), state.turned_away.len()), (1, 1));
    }
}
