//! What a run amounted to.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::check::{Violation, rows_by_request};
use super::journal::{Ending, Rules, Seen};
use super::plan::Plan;
use super::stored::Stored;

const EXAMPLES: usize = 3;

pub(super) fn print(plan: &Plan, seen: &Seen, stored: &Stored, violations: &[(Violation, String)]) {
    let (requests, faults) = (&seen.requests, plan.waves.concat().len());
    eprintln!("seed {}: {} requests, {faults} faults", plan.seed, requests.len());
    let endings = requests.iter().map(|request| match request.ending() {
        Some(Ending::Answered(_)) => "answered",
        Some(Ending::Refused(reason)) => reason,
        None => "cut off with its sidecar or server",
    });
    eprintln!("endings: {:?}", tally(endings));
    let waits = requests.iter().filter_map(|request| seen.wait_of(request));
    eprintln!("longest wait for an ending: {:.1?}", waits.max().unwrap_or_default());
    eprintln!("model calls: {}", requests.iter().map(|request| request.model_calls.len()).sum::<usize>());
    eprintln!(
        "the rogue sidecar: {} model calls, {} rows",
        seen.rogue_calls.len(),
        stored.jetstream.rogue_rows.len()
    );
    let statuses =
        requests.iter().flat_map(|request| &request.decisions).filter_map(|decision| decision.status);
    eprintln!("console decisions, by status: {:?}", tally(statuses));
    let flowed = || seen.ordinary_calls.iter().filter(|(_, succeeded)| *succeeded);
    let slowest = flowed().map(|(call, _)| seen.length_of(call.during.clone())).max().unwrap_or_default();
    eprintln!(
        "ordinary calls: {} of {}, the slowest in {slowest:.1?}",
        flowed().count(),
        seen.ordinary_calls.len()
    );

    let standstills: Duration = seen.standstills.iter().map(|still| still.end - still.start).sum();
    eprintln!("not counted in these times: {standstills:.1?} in which the test itself did not get to run");

    let rows = rows_by_request(seen, stored);
    let limits = requests.iter().zip(&rows).filter_map(|(request, rows)| {
        match (request.ending(), rows.first().map(|row| row.reason.as_deref())) {
            (Some(Ending::Refused(_)), None) => Some("refused, with no row"),
            (Some(Ending::Refused(_)), Some(None)) => Some("withheld, with a row that says answered"),
            (_, Some(Some("lost"))) => Some("with a row that says lost"),
            _ => None,
        }
    });
    eprintln!("rows: {} in JetStream, {} in SQLite", stored.jetstream.rows.len(), stored.sqlite.rows.len());
    eprintln!("within the stated limits: {:?}", tally(limits));
    for (violation, count) in tally(violations.iter().map(|(violation, _)| *violation)) {
        eprintln!("VIOLATION {violation:?}, {count} times, such as:");
        let examples = violations.iter().filter(|(kind, _)| *kind == violation).take(EXAMPLES);
        examples.for_each(|(_, evidence)| eprintln!("  {evidence}"));
    }
}

/// A Sluice that refused everything would keep every promise.
pub(super) fn assert_nothing_was_idle(seen: &Seen, stored: &Stored) {
    let uncapped = || seen.requests.iter().filter(|request| !matches!(request.route.rules, Rules::Capped(_)));
    let used: HashSet<_> = uncapped().map(|request| request.route).collect();
    let answered = uncapped().filter(|request| request.was_answered()).map(|request| request.route).collect();
    assert_eq!(used, answered, "every sidecar answers in both eras, under all rules");
    assert!(!seen.rogue_calls.is_empty());
    for (store, sidecars) in stored.stores() {
        let has = |reason| store.rows.iter().any(|row| row.reason.as_deref() == Some(reason));
        assert!(has("budget") && has("denied"), "sidecars {sidecars:?}");
        assert!(store.hostile_rows.iter().any(|row| row.count.is_some()), "sidecars {sidecars:?}");
    }
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}
