//! The keeper's time. A machine's clock can be set to anything, so it is checked against the machine's
//! uptime, and a step is believed only once it has lasted.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::uptime::{BOOT, uptime};

/// A smaller difference between the clock and the uptime is no step.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(1);
/// The same between two machines.
const SKEW: SignedDuration = SignedDuration::from_mins(1);
/// How long a step forward must last before windows and controls follow it.
const FOLLOW_AFTER: SignedDuration = SignedDuration::from_hours(1);
/// How long a step back must last, and how long any unwitnessed time must stand before it deletes anything.
const SETTLE_AFTER: SignedDuration = SignedDuration::from_hours(24);
/// Of the readings in the log. A reboot or a failover leaves at most this much unwitnessed, besides the outage.
const PERIOD: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Reading {
    pub(super) wall: Timestamp,
    boot: String,
    uptime: SignedDuration,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Clock {
    /// With the time that was made of it.
    last: Option<(Reading, Timestamp)>,
    /// At `last`, the time that had certainly come. Nothing is deleted by any later time.
    settled: Timestamp,
    /// By how much the machine's clock differs from the time, and for how long it has.
    step: Option<(SignedDuration, SignedDuration)>,
    /// The least by which the time has been ahead of `settled`, and for how long.
    lead: Option<(SignedDuration, SignedDuration)>,
}

impl Reading {
    /// `earlier` spares most requests the reading of a file.
    pub(super) fn take(earlier: &mut Option<Self>) -> Self {
        let wall = Timestamp::now();
        let since = |earlier: &Self| wall.duration_since(earlier.wall);
        if let Some(earlier) =
            earlier.as_ref().filter(|earlier| (SignedDuration::ZERO..TOLERANCE / 4).contains(&since(earlier)))
        {
            return Self { wall, boot: earlier.boot.clone(), uptime: earlier.uptime + since(earlier) };
        }
        // Without an uptime there is only the clock's own word.
        let uptime = uptime().and_then(|time: Duration| time.try_into().ok()).unwrap_or(wall.as_duration());
        earlier.insert(Self { wall, boot: BOOT.clone(), uptime }).clone()
    }
}

fn later(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(time)
}

impl Clock {
    /// The time for windows, stops and overrides. `second_opinion` is another machine's.
    pub(super) fn now(&self, reading: &Reading, second_opinion: Option<Timestamp>) -> Timestamp {
        let (wall, settled) = (reading.wall, self.settled(reading));
        let Some((expected, elapsed)) = self.expected(reading) else {
            return second_opinion.map_or(wall, |other| wall.min(later(other, SKEW))).max(settled);
        };
        let step = wall.duration_since(expected);
        let lasted = self.length_of(step, elapsed);
        // A clock that goes back no further than the settled time has most likely been put right.
        let is_believed = match step > TOLERANCE {
            true => lasted >= FOLLOW_AFTER,
            false => wall >= later(settled, -TOLERANCE) || lasted >= SETTLE_AFTER,
        };
        if is_believed { wall } else { expected }
    }

    /// The time by which things are deleted.
    pub(super) fn settled(&self, reading: &Reading) -> Timestamp {
        later(self.settled, self.expected(reading).map_or_default(|(_, elapsed)| elapsed))
    }

    /// As of the last reading in the log.
    pub(super) fn last_settled(&self) -> Timestamp {
        self.settled
    }

    pub(super) fn last_time(&self) -> Option<Timestamp> {
        self.last.as_ref().map(|(_, time)| *time)
    }

    /// Whether a step has begun or ended, so that the log must have this reading at once.
    pub(super) fn has_stepped(&self, reading: &Reading, now: Timestamp) -> bool {
        let differs = |a: SignedDuration, b: SignedDuration| (a - b).abs() > TOLERANCE;
        self.expected(reading).is_none_or(|(expected, _)| {
            differs(now.duration_since(expected), SignedDuration::ZERO)
                || differs(reading.wall.duration_since(now), self.step.unwrap_or_default().0)
        })
    }

    pub(super) fn is_due(&self, reading: &Reading, now: Timestamp) -> bool {
        self.has_stepped(reading, now) || self.expected(reading).is_some_and(|(_, elapsed)| elapsed >= PERIOD)
    }

    pub(super) fn apply(&mut self, reading: Reading, now: Timestamp) {
        let elapsed = self.expected(&reading).map_or_default(|(_, elapsed)| elapsed);
        self.settled =
            if self.settled == Timestamp::default() { now } else { self.settled(&reading).min(now) };

        let step = reading.wall.duration_since(now);
        let lasted = self.length_of(step, elapsed);
        self.step = (step.abs() > TOLERANCE).then_some((step, lasted));

        let lead = now.duration_since(self.settled);
        let (least, lasted) = self
            .lead
            .map_or((lead, SignedDuration::ZERO), |(least, lasted)| (least.min(lead), lasted + elapsed));
        self.lead = (least > TOLERANCE && lasted < SETTLE_AFTER).then_some((least, lasted));
        if lasted >= SETTLE_AFTER {
            self.settled = later(self.settled, least);
        }
        self.last = Some((reading, now));
    }

    /// Entries of format 1 come with no readings, so their times are believed.
    pub(super) fn assume(&mut self, time: Timestamp) {
        if self.last.is_none() {
            self.settled = time;
        }
    }

    /// For how long the clock has been off by this step.
    fn length_of(&self, step: SignedDuration, elapsed: SignedDuration) -> SignedDuration {
        self.step.filter(|(by, _)| (*by - step).abs() < SKEW).map_or_default(|(_, lasted)| lasted + elapsed)
    }

    /// The time by the uptime, and how long ago the last reading was, unless that was of another boot.
    fn expected(&self, reading: &Reading) -> Option<(Timestamp, SignedDuration)> {
        let (last, time) = self.last.as_ref().filter(|(last, _)| last.boot == reading.boot)?;
        let elapsed =
            Some(reading.uptime.saturating_sub(last.uptime)).filter(|elapsed| *elapsed > -TOLERANCE)?;
        Some((later(*time, elapsed), elapsed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3600;
    const DAY: i64 = 24 * HOUR;

    /// All in seconds since the store was made. Returns the time and the settled time.
    fn read(clock: &mut Clock, boot: &str, uptime: i64, wall: i64, other: Option<i64>) -> (i64, i64) {
        let start = 1_800_000_000;
        let at = |seconds| Timestamp::from_second(start + seconds).unwrap();
        let reading =
            Reading { wall: at(wall), boot: boot.into(), uptime: SignedDuration::from_secs(uptime) };
        let now = clock.now(&reading, other.map(at));
        clock.apply(reading, now);
        (now.as_second() - start, clock.settled.as_second() - start)
    }

    fn started() -> Clock {
        let mut clock = Clock::default();
        read(&mut clock, "a", 0, 0, None);
        clock
    }

    #[test]
    fn a_step_in_either_direction_changes_nothing_until_it_has_lasted() {
        for (step, lasts) in [(100 * DAY, HOUR), (90, HOUR), (-100 * DAY, DAY), (-90, DAY)] {
            let mut clock = started();
            assert_eq!(read(&mut clock, "a", 10, 10 + step, None), (10, 10));
            assert_eq!(read(&mut clock, "a", 13, 13, None), (13, 13));
            assert_eq!(read(&mut clock, "a", 20, 20 + step, None), (20, 20));
            assert_eq!(read(&mut clock, "a", 19 + lasts, 19 + lasts + step, None).0, 19 + lasts);
            assert_eq!(read(&mut clock, "a", 20 + lasts, 20 + lasts + step, None).0, 20 + lasts + step);
            assert!(clock.settled.as_second() - 1_800_000_000 <= 20 + lasts);
        }
    }

    #[test]
    fn time_that_nobody_witnessed_moves_windows_at_once_and_deletes_only_after_a_day() {
        let mut clock = started();
        assert_eq!(read(&mut clock, "b", 0, 100 * DAY, None), (100 * DAY, 0));
        assert_eq!(read(&mut clock, "b", DAY - 1, 101 * DAY - 1, None), (101 * DAY - 1, DAY - 1));
        assert_eq!(read(&mut clock, "b", DAY, 101 * DAY, None), (101 * DAY, 101 * DAY));
    }

    #[test]
    fn a_machine_that_starts_with_a_wrong_clock_is_put_right_at_once() {
        let mut clock = started();
        read(&mut clock, "b", 0, 100 * DAY, None);
        assert_eq!(read(&mut clock, "b", 3, 60, None), (60, 3));
        assert_eq!(read(&mut clock, "b", 2 * DAY, 57 + 2 * DAY, None), (57 + 2 * DAY, 57 + 2 * DAY));

        assert_eq!(read(&mut started(), "b", 0, -100 * DAY, None), (0, 0));
        assert_eq!(read(&mut started(), "b", 0, 100 * DAY, Some(5)), (65, 0));
    }
}
