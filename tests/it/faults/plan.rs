//! What a seed decides: the faults, their order and their lengths. Timing is left to the machine.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::harness::clock::DAY;

/// Faults that overlap.
const WAVE: usize = 3;
/// A wave takes about this long, over which its share of the requests is spread.
const WAVE_TIME: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Target {
    Workers,
    Approvers,
    Consoles,
    LeadingKeeper,
    BothKeepers,
    NatsLeader,
    AllNats,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Kill(Target),
    Freeze(Target),
    /// Of its links to NATS.
    Silence(Target),
    SilenceSidecar,
    /// The log's leader is cut off from the other nodes.
    Partition,
    StepClock(Target),
    /// Of the embedded sidecar, and of another.
    StepSidecarClocks,
    RestartServer,
    RestartSidecar,
    ProviderStalls,
    ProviderResets,
    ProviderLimits,
    StateDirFills,
    /// The embedded sidecar is killed, and starts again with no way to write.
    StateDirIsReadOnly,
}

pub(super) const KINDS: [Kind; 30] = {
    use self::Kind::*;
    use self::Target::*;
    [
        Kill(Workers),
        Kill(Approvers),
        Kill(Consoles),
        Kill(LeadingKeeper),
        Kill(BothKeepers),
        Kill(NatsLeader),
        Kill(AllNats),
        Freeze(Workers),
        Freeze(Approvers),
        Freeze(Consoles),
        Freeze(LeadingKeeper),
        Freeze(BothKeepers),
        Freeze(NatsLeader),
        Freeze(AllNats),
        Silence(Workers),
        Silence(Approvers),
        Silence(Consoles),
        Silence(LeadingKeeper),
        SilenceSidecar,
        Partition,
        StepClock(LeadingKeeper),
        StepClock(BothKeepers),
        StepSidecarClocks,
        RestartServer,
        RestartSidecar,
        ProviderStalls,
        ProviderResets,
        ProviderLimits,
        StateDirFills,
        StateDirIsReadOnly,
    ]
};

/// Its times are in ticks of the journal, of which there are twenty a second while traffic flows.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fault {
    pub(super) kind: Kind,
    /// From the start of its wave.
    pub(super) delay: usize,
    pub(super) length: usize,
    /// Of a pair.
    pub(super) replica: usize,
    /// Where the kind leaves that open.
    pub(super) hits_both: bool,
    /// By which a clock is stepped.
    pub(super) seconds: i64,
}

pub(super) struct Plan {
    pub(super) seed: u64,
    pub(super) waves: Vec<Vec<Fault>>,
    /// At least so many are sent.
    pub(super) requests: usize,
}

impl Plan {
    /// Deals the kinds as from a deck, so that all come once before any comes twice.
    pub(super) fn new(seed: u64, faults: usize, requests: usize) -> Self {
        let mut dice = StdRng::seed_from_u64(seed);
        let mut kinds = Vec::new();
        while kinds.len() < faults {
            let mut deck = KINDS;
            deck.shuffle(&mut dice);
            // The keeper gives up on a killed sidecar's requests only later, which the run's end waits for.
            deck.sort_by_key(|kind| !matches!(kind, Kind::RestartSidecar | Kind::StateDirIsReadOnly));
            kinds.extend(deck);
        }
        let fault = |&kind| Fault {
            kind,
            delay: dice.random_range(0..30),
            // Some outlast a worker's 6 s of silence, and a request's deadline.
            length: if dice.random_ratio(1, 4) {
                dice.random_range(120..200)
            } else {
                dice.random_range(10..70)
            },
            replica: dice.random_range(0..2),
            hits_both: dice.random(),
            seconds: [-100 * DAY, -90, 90, 100 * DAY][dice.random_range(0..4)],
        };
        let faults: Vec<_> = kinds[..faults].iter().map(fault).collect();
        Self { seed, waves: faults.chunks(WAVE).map(Vec::from).collect(), requests }
    }

    /// A run with no fault has one wave too.
    pub(super) fn wave_count(&self) -> usize {
        self.waves.len().max(1)
    }

    pub(super) fn requests_a_second(&self) -> f64 {
        self.requests as f64 / (self.wave_count() as f64 * WAVE_TIME.as_secs_f64())
    }
}
