//! The gate's `admit` step: stop switch, model choice, policy, budgets.

use std::time::Duration;

use jiff::Timestamp;

use super::budgets::{self, Blocked, Demand};
use super::ledger::{CounterKey, Ledger};
use super::log::Reservation;
use super::state::State;
use super::{KeeperSettings, choice};
use crate::config::Per;
use crate::domain::{
    Amount, Attempt, AttemptOutcome, Door, Ending, Mode, Name, Reason, Refusal, Row, Tokens,
};
use crate::protocol::{Admission, Admitted, Allocation};

/// After a request's deadline, the time in which its pipeline may still close it.
const CLOSING_TIME: Duration = Duration::from_secs(20);

/// Whether the operators' controls let the request go on. The gate applies them too, but may lag.
pub(super) fn check_controls(state: &State, row: &Row, now: Timestamp) -> Result<(), Refusal> {
    state.controls.stop(&row.who, &row.users(), || now).map_or(Ok(()), Err)?;
    match state.controls.mode(&row.who, || now) {
        Some(Mode::Off) => Err(Refusal::turned_off()),
        Some(Mode::Approve) if row.mode != Mode::Approve => Err(Refusal::new(
            Reason::NoApprover,
            "this server's requests need approval now, and this one began without it",
        )
        .by("override")),
        _ => Ok(()),
    }
}

/// A model, and what must be held in which budgets before it is called.
pub(super) struct Plan {
    pub(super) allocation: Allocation,
    pub(super) held: Amount,
    pub(super) counters: Vec<CounterKey>,
    users: Vec<String>,
}

/// The best model that policy permits, or else its budget's fallback.
pub(super) fn plan(
    settings: &KeeperSettings,
    pricing: choice::PricingOf<'_>,
    ledger: &Ledger,
    admission: &Admission,
    now: Timestamp,
) -> Result<Plan, Admitted> {
    let (config, row) = (&*settings.config, &admission.row);
    let mut model = best_model(settings, pricing, admission, now).map_err(Admitted::Refused)?;
    let (counts_users, mut skipped) =
        (config.budgets.iter().any(|budget| budget.per == Per::User), Vec::new());
    loop {
        let (price, Tokens { input, output, .. }) = (pricing(model, admission.worst), admission.worst);
        let max_cost = price.as_ref().and_then(|price| {
            price.worst_case(admission.worst, now, Duration::from_millis(admission.timeout_ms))
        });
        let held = Amount::of_one_call(input, output, max_cost);
        let users = if counts_users {
            ledger.users_to_charge(&row.who, model, &row.users(), now)
        } else {
            Vec::new()
        };
        let demand = Demand { row, users: &users, model, amount: held, is_priced: max_cost.is_some() };
        if row.door == Door::Direct
            && admission.origins.is_empty()
            && !config.budgets.iter().any(|budget| demand.counts_in(budget))
        {
            let cause = "it belongs to no call, and no budget counts it";
            return Err(Admitted::Refused(Refusal::new(Reason::Budget, cause).by("budgets")));
        }
        let (budget, refusal) = match budgets::fit(config, ledger, &demand, now) {
            Ok(counters) => {
                let allocation = Allocation { model: model.clone(), price, max_cost, skipped };
                return Ok(Plan { allocation, held, counters, users });
            }
            Err(Blocked::ForNow(budget)) => return Err(Admitted::Wait(budget.name.clone())),
            Err(Blocked::Until(budget, refusal)) => (budget, *refusal),
        };
        let passed_over = Attempt::new(model.clone(), AttemptOutcome::Skipped);
        skipped.push(Attempt { cause: Some(refusal.full_cause()), unsent: true, ..passed_over });
        let is_usable = |fallback: &&Name| {
            admission.models.contains(fallback)
                && skipped.iter().all(|attempt| attempt.model != **fallback)
                && settings.denial(admission, fallback).is_none()
        };
        model = budget.fallback.as_ref().filter(is_usable).ok_or(Admitted::Refused(refusal))?;
    }
}

fn best_model<'a>(
    settings: &KeeperSettings,
    pricing: choice::PricingOf<'_>,
    admission: &'a Admission,
    now: Timestamp,
) -> Result<&'a Name, Refusal> {
    if !settings.config.allows(&admission.row.who) {
        return Err(
            Refusal::new(Reason::Policy, "`agents` does not list this server for this agent").by("agents")
        );
    }
    let mut first_denial = None;
    let is_permitted = |model: &&Name| {
        settings.denial(admission, model).map(|refusal| first_denial.get_or_insert(refusal)).is_none()
    };
    let best = choice::rank(&admission.models, admission.row.shape.as_ref(), &settings.config, pricing, now)
        .into_iter()
        .find(is_permitted);
    best.ok_or_else(|| {
        first_denial.unwrap_or_else(|| Refusal::new(Reason::Policy, "this server has no model").by("models"))
    })
}

impl Plan {
    /// `inherited` is the row of the run that held the request before.
    pub(super) fn into_reservation(
        self,
        admission: Admission,
        inherited: Option<Box<Row>>,
        now: Timestamp,
    ) -> Reservation {
        let (
            Self { allocation, held, counters, users },
            Admission { row, holder, attempt, worst, timeout_ms, .. },
        ) = (self, admission);
        let mut row = Row {
            // By the keeper's time, so that its usage falls on the day whose budgets it counts in.
            time: now.checked_sub(Duration::from_millis(row.duration_ms)).unwrap_or(now),
            outcome: Ending::Refused,
            reason: Some(Reason::Lost),
            duration_ms: timeout_ms,
            ..row
        };
        let lost = Attempt::new(allocation.model.clone(), AttemptOutcome::Lost);
        row.add_attempt(lost.billed(worst, allocation.max_cost, true));
        inherited.iter().for_each(|earlier| row.add_attempts_of(earlier));
        let row = row.without_implied_attempt();
        let expires = now.checked_add(Duration::from_millis(timeout_ms) + CLOSING_TIME).unwrap_or(now);
        Reservation {
            row,
            holder,
            inherited,
            attempt,
            allocation,
            held,
            counters,
            users,
            expires,
            made: None,
        }
    }
}
