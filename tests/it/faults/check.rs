//! Holds what the peers saw against the promises, and against what is stored. Each excuse that it accepts
//! is a limit in `docs/guarantees.md`.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::fleet::{CAP, TIMEOUT};
use super::journal::{
    Call, End, Ending, FORBIDDEN, ModelCall, Outage, Request, Rules, Seen, answer_to, request_in,
};
use super::rogue;
use super::stored::{Row, Store, Stored};

/// What a busy machine may add. It is less than the longer faults, and than a request's deadline.
const LEEWAY: Duration = Duration::from_secs(6);
/// Sluice may wait for a row until a second after the deadline.
pub(super) const LATEST: Duration = TIMEOUT.saturating_add(Duration::from_secs(1)).saturating_add(LEEWAY);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Violation {
    NoEnding,
    TwoEndings,
    LateEnding,
    WrongAnswer,
    Unapproved,
    ConsoleMisled,
    Overspent,
    Undercharged,
    LedgerDisagrees,
    RowMissing,
    RowDoubled,
    RowUntrue,
    TotalsDisagree,
    OrdinaryCallHeldUp,
    PromptAtRest,
    RoguePassed,
}

/// Each with its evidence.
pub(super) fn violations(seen: &Seen, stored: &Stored) -> Vec<(Violation, String)> {
    let (mut found, rows) = (Vec::new(), rows_by_request(seen, stored));
    for (number, (request, rows)) in seen.requests.iter().zip(&rows).enumerate() {
        let violations = [ending(seen, number, request), approvals(request), row(seen, request, rows)];
        found.extend(
            violations
                .into_iter()
                .flatten()
                .map(|violation| (violation, format!("{number}: {request:?} {rows:?}"))),
        );
    }
    for (store, sidecars) in stored.stores() {
        found.extend(money(seen, store, sidecars));
    }
    for (call, succeeded) in &seen.ordinary_calls {
        let flowed = *succeeded && seen.length_of(call.during.clone()) <= LEEWAY;
        if !flowed && !was_cut_off(seen, call) {
            found.push((Violation::OrdinaryCallHeldUp, format!("{call:?}")));
        }
    }
    found.extend(rogue_gains(seen, &stored.jetstream).map(|evidence| (Violation::RoguePassed, evidence)));
    found.extend(stored.files_with_prompts.iter().map(|file| (Violation::PromptAtRest, file.clone())));
    found
}

pub(super) fn rows_by_request<'b>(seen: &Seen, stored: &'b Stored) -> Vec<Vec<&'b Row>> {
    let mut rows = vec![Vec::new(); seen.requests.len()];
    for row in stored.stores().into_iter().flat_map(|(store, _)| &store.rows) {
        rows[request_in(row.tool.as_ref().unwrap()).unwrap()].push(row);
    }
    rows
}

fn rogue_gains(seen: &Seen, store: &Store) -> Option<String> {
    let is_past_a_rule =
        |(prompt, cap, _): &&(String, u64, u64)| prompt.contains(FORBIDDEN) || *cap > rogue::MAX_TOKENS;
    let billed: u64 = seen.rogue_calls.iter().map(|(_, _, tokens)| tokens).sum();
    let charged: u64 = store.rogue_rows.iter().map(Row::tokens).sum();
    let unpaid = (billed > charged).then(|| format!("{billed} billed, {charged} in rows"));
    seen.rogue_calls.iter().find(is_past_a_rule).map(|call| format!("{call:?}")).or(unpaid)
}

fn ending(seen: &Seen, number: usize, request: &Request) -> Option<Violation> {
    let call = request.call.as_ref().unwrap();
    // A call to a server that is down still gets its error.
    let agent_was_left = call.responses == 0 && !was_down(seen, End::Sidecar(call.sidecar), &call.during);
    match &request.endings[..] {
        _ if call.responses > 1 || request.endings.len() > 1 => Some(Violation::TwoEndings),
        _ if agent_was_left => Some(Violation::NoEnding),
        [] if !was_cut_off(seen, call) => Some(Violation::NoEnding),
        _ if seen.wait_of(request) > Some(LATEST) => Some(Violation::LateEnding),
        [(_, Ending::Answered(text))] if *text != answer_to(number) => Some(Violation::WrongAnswer),
        _ => None,
    }
}

fn approvals(request: &Request) -> Option<Violation> {
    let is_screened = |call: &ModelCall| call.was_screened && !request.is_forbidden;
    let is_approved = |call: &ModelCall| match request.route.rules {
        Rules::Auto | Rules::Capped(_) => true,
        Rules::Screened => is_screened(call),
        Rules::Reviewed => is_screened(call) && call.stamp.is_some(),
    };
    // The stamp shows whose decision counted. 200 says that one did, and 409 that it did not.
    let belies_a_status = |call: &ModelCall| {
        let review = call.stamp.map(|place| &request.decisions[place].review);
        request.decisions.iter().enumerate().any(|(place, decision)| {
            let counted = decision.allows && call.stamp == Some(place);
            Some(&decision.review) == review && decision.status == Some(if counted { 409 } else { 200 })
        })
    };
    if !request.model_calls.iter().all(is_approved) {
        return Some(Violation::Unapproved);
    }
    request.model_calls.iter().any(belies_a_status).then_some(Violation::ConsoleMisled)
}

fn row(seen: &Seen, request: &Request, rows: &[&Row]) -> Option<Violation> {
    let row = match rows {
        [] => return (!may_lack_a_row(seen, request)).then_some(Violation::RowMissing),
        [row] => row,
        _ => return Some(Violation::RowDoubled),
    };
    let is_true = match (request.ending(), row.reason.as_deref()) {
        (None, _) => true,
        (Some(Ending::Answered(_)), reason) => reason.is_none(),
        // The row was stored, but the sidecar did not hear so in time.
        (Some(Ending::Refused(told)), _) if told == "unavailable" || told == "timeout" => true,
        (Some(Ending::Refused(told)), reason) => reason == Some(told) || reason == Some("lost"),
    };
    if !is_true {
        return Some(Violation::RowUntrue);
    }
    (row.tokens() < request.billed_tokens()).then_some(Violation::Undercharged)
}

/// Only if it cost nothing, and either never reached the sidecar or died in its memory.
fn may_lack_a_row(seen: &Seen, request: &Request) -> bool {
    let Call { sidecar, during, .. } = request.call.as_ref().unwrap();
    // A refusal's row may wait through the faults of its own wave, and into the next.
    let mut later_waves = seen.waves.iter().filter(|began| **began > during.end);
    let stored_by = later_waves.nth(1).copied().unwrap_or_else(Instant::now);
    let never_arrived = request.ending().is_none() && was_down(seen, End::Server, during);
    let died = was_down(seen, End::Sidecar(*sidecar), &(during.start..stored_by));
    request.model_calls.is_empty()
        && !request.was_answered()
        && (request.asked.is_none() || never_arrived || died)
}

fn money(seen: &Seen, store: &Store, sidecars: Range<usize>) -> Vec<(Violation, String)> {
    let (mut billed, mut in_rows) = (HashMap::<String, u64>::new(), HashMap::<&str, u64>::new());
    for request in seen.requests.iter().filter(|request| sidecars.contains(&request.route.sidecar)) {
        *billed.entry(request.route.rules.server()).or_default() += request.billed_tokens();
    }
    for (budget, row) in
        store.rows.iter().chain(&store.rogue_rows).flat_map(|row| [("all", row), (&row.server, row)])
    {
        *in_rows.entry(budget).or_default() += row.tokens();
    }
    let mut found = Vec::new();
    for (budget, &used) in &store.ledger {
        let billed = billed.get(budget).copied().unwrap_or(0);
        let in_rows = in_rows.get(budget.as_str()).copied().unwrap_or(0);
        let evidence =
            format!("{budget} of sidecars {sidecars:?}: {billed} billed, {used} used, {in_rows} in rows");
        found.extend(
            (budget != "all" && billed.max(used) > CAP).then(|| (Violation::Overspent, evidence.clone())),
        );
        found.extend((used != in_rows).then_some((Violation::LedgerDisagrees, evidence)));
    }
    let rows = store.rows.iter().chain(&store.hostile_rows).chain(&store.rogue_rows);
    let in_rows: u64 = rows.map(|row| row.count.unwrap_or(1)).sum();
    if store.counted != in_rows {
        found.push((Violation::TotalsDisagree, format!("{in_rows} in rows, {} counted", store.counted)));
    }
    found
}

/// Whether the call's own sidecar or server was killed, or it was sent in a session of the server's last life.
fn was_cut_off(seen: &Seen, call: &Call) -> bool {
    let session = call.session_opened.unwrap_or(call.during.start)..call.during.end;
    let ended_its_session =
        |outage: &Outage| outage.of == End::Server && session.contains(&outage.during.start);
    seen.outages.iter().any(ended_its_session)
        || [End::Server, End::Sidecar(call.sidecar)].into_iter().any(|end| was_down(seen, end, &call.during))
}

fn was_down(seen: &Seen, end: End, during: &Range<Instant>) -> bool {
    let mut outages = seen.outages.iter().filter(|outage| outage.of == end);
    outages.any(|outage| outage.during.start <= during.end && during.start <= outage.during.end)
}
