//! Drives the state through random orders of events, on a simulated clock.

mod checks;
mod simulation;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::simulation::{Settings, Simulation, Step};
use super::Close;

fn settings() -> impl Strategy<Value = Settings> {
    (any::<bool>(), any::<bool>())
        .prop_map(|(is_child, has_direct_door)| Settings { is_child, has_direct_door })
}

/// Each with two numbers that choose what it applies to, and how.
fn steps() -> impl Strategy<Value = Vec<(Step, usize, usize)>> {
    let step = prop_oneof![
        2 => Just(Step::Handshake),
        1 => Just(Step::StaleSession),
        10 => Just(Step::Call),
        3 => Just(Step::Respond),
        2 => Just(Step::BecomeTask),
        2 => Just(Step::HangUp),
        1 => Just(Step::Cancel),
        2 => Just(Step::GetStream),
        12 => Just(Step::Sample),
        2 => Just(Step::SampleDirectly),
        3 => Just(Step::ReportTask),
        1 => Just(Step::RefuseTask),
        1 => Just(Step::ServerCancels),
        12 => Just(Step::Ask),
        1 => Just(Step::Forward),
        6 => Just(Step::Park),
        4 => Just(Step::Resume),
        3 => Just(Step::Answer),
        3 => Just(Step::LeaveGate),
        2 => Just(Step::Wait),
        1 => Just(Step::Reload),
        1 => Just(Step::EndSession),
    ];
    prop::collection::vec((step, any::<usize>(), any::<usize>()), 0..250)
}

fn play(settings: Settings, steps: &[(Step, usize, usize)]) -> Simulation {
    let mut simulation = Simulation::new(settings);
    for &(step, which, how) in steps {
        simulation.step(step, which, how);
        checks::after_each_event(&simulation.state);
    }
    simulation
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn ending_every_session_ends_everything_once_and_leaves_nothing(settings in settings(), steps in steps()) {
        let mut simulation = play(settings, &steps);
        simulation.state.end_all_sessions(Close::BothSides);
        simulation.carry_out_actions();
        simulation.assert_all_ended();
        checks::is_empty(&simulation.state);
    }

    #[test]
    fn what_an_agent_leaves_behind_expires(settings in settings(), steps in steps()) {
        let mut simulation = play(settings, &steps);
        simulation.vanish();
        checks::holds_only_the_shared_session(&simulation.state);
    }
}
