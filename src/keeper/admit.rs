//! The gate's `admit` step: stop switch, model choice, policy, budgets.

use std::time::Duration;

use jiff::Timestamp;

use super::budgets::{self, Blocked};
use super::log::Reservation;
use super::state::State;
use super::{KeeperSettings, choice};
use crate::domain::{Amount, Door, Ending, Mode, Name, Reason, Refusal, Row, Tokens};
use crate::protocol::{Admission, Admitted, Allocation};

/// After a request's deadline, the time in which its pipeline may still close it.
const CLOSING_TIME: Duration = Duration::from_secs(20);

/// Whether the operators' controls let the request go on. The gate applies them too, but may lag.
pub(super) fn check_controls(state: &State, row: &Row, now: Timestamp) -> Result<(), Refusal> {
    state.controls.stop(&row.who, || now).map_or(Ok(()), Err)?;
    match state.controls.mode(&row.who, || now) {
        Some(Mode::Off) => Err(Refusal::off()),
        Some(Mode::Approve) if row.mode != Mode::Approve => Err(Refusal::new(
            Reason::NoApprover,
            "this server's requests need approval now, and this one began without it",
        )),
        _ => Ok(()),
    }
}

/// The reservation for the best model that policy permits, or for its budget's fallback.
pub(super) fn reserve(
    settings: &KeeperSettings,
    state: &State,
    admission: &Admission,
    now: Timestamp,
) -> Result<Reservation, Admitted> {
    let (config, row) = (&settings.config, &admission.row);
    let refused = |reason, cause| Admitted::Refused(Refusal::new(reason, cause));
    if !config.allows(&row.who) {
        return Err(refused(Reason::Policy, "`agents` does not list this server for this agent".into()));
    }
    let provider = |model: &Name| config.models.get(model).map(|model| model.provider);
    let denial =
        |model: &Name| settings.policy.as_ref()?.denial(admission, &row.labels, model, provider(model));
    let mut first_denial = None;
    let is_permitted = |model: &&Name| denial(model).map(|cause| first_denial.get_or_insert(cause)).is_none();
    let Some(mut model) = choice::rank(&admission.models, admission.preferences.as_ref(), settings, now)
        .into_iter()
        .find(is_permitted)
    else {
        return Err(refused(
            Reason::Policy,
            first_denial.unwrap_or_else(|| "this server has no model".into()),
        ));
    };

    let mut tried = Vec::new();
    loop {
        let (price, Tokens { input, output, .. }) = (settings.pricing(model), admission.worst);
        let max_cost = price.and_then(|price| {
            price.worst_case(admission.worst, now, Duration::from_millis(admission.timeout_ms))
        });
        let allocation = Allocation { model: model.clone(), price: price.cloned(), max_cost };
        let held = Amount::of_one_call(input, output, allocation.max_cost);
        let (budget, cause) =
            match budgets::fit(&config.budgets, &state.ledger, &row.who, held, max_cost.is_some(), now) {
                Ok(counters)
                    if counters.is_empty() && row.door == Door::Direct && admission.tools.is_empty() =>
                {
                    return Err(refused(
                        Reason::Budget,
                        "it belongs to no call, and no budget counts it".into(),
                    ));
                }
                Ok(counters) => {
                    let mut row = Row {
                        // By the keeper's time, so that its usage falls on the day whose budgets it counts in.
                        time: now.checked_sub(Duration::from_millis(row.duration_ms)).unwrap_or(now),
                        outcome: Ending::Refused,
                        reason: Some(Reason::Lost),
                        duration_ms: admission.timeout_ms,
                        ..row.clone()
                    };
                    row.charge(model, input, output, allocation.max_cost, true);
                    let inherited = state.open.get(&row.id).and_then(|open| open.inherited.clone());
                    inherited.iter().for_each(|earlier| row.add_charges_of(earlier));
                    let expires = now
                        .checked_add(Duration::from_millis(admission.timeout_ms) + CLOSING_TIME)
                        .unwrap_or(now);
                    return Ok(Reservation {
                        row,
                        holder: admission.holder,
                        inherited,
                        attempt: admission.attempt,
                        allocation,
                        held,
                        counters,
                        expires,
                        made: None,
                    });
                }
                Err(Blocked::ForNow(budget)) => return Err(Admitted::Wait(budget.name.clone())),
                Err(Blocked::Until(budget, cause)) => (budget, cause),
            };
        tried.push(model);
        let is_usable = |fallback: &&Name| {
            admission.models.contains(fallback) && !tried.contains(fallback) && denial(fallback).is_none()
        };
        model = budget.fallback.as_ref().filter(is_usable).ok_or_else(|| refused(Reason::Budget, cause))?;
    }
}
