//! The gate's `admit` step: stop switch, model choice, policy, budgets.

use std::time::Duration;

use jiff::Timestamp;

use super::books::Books;
use super::budgets::{self, Blocked};
use super::log::Reservation;
use super::{Terms, choice};
use crate::domain::{Amount, Ending, Mode, Name, Reason, Refusal, Row};
use crate::protocol::{Admission, Admitted, Grant};

/// After a request's deadline, the time in which its sidecar may still close it.
const CLOSING_TIME: Duration = Duration::from_secs(20);

/// Whether the operators' controls let the request go on. Sidecars apply them too, but may lag.
pub(super) fn check_controls(books: &Books, row: &Row, now: Timestamp) -> Result<(), Refusal> {
    books.controls.stop(&row.who).map_or(Ok(()), Err)?;
    match books.controls.mode(&row.who, || now) {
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
    terms: &Terms,
    books: &Books,
    admission: &Admission,
    now: Timestamp,
) -> Result<Reservation, Admitted> {
    let (config, row) = (&terms.config, &admission.row);
    let refused = |reason, cause| Admitted::Refused(Refusal::new(reason, cause));
    if !config.allows(&row.who) {
        return Err(refused(Reason::Policy, "`agents` does not list this server for this agent".into()));
    }
    let provider = |model: &Name| config.models.get(model).map(|model| model.provider);
    let objection =
        |model: &Name| terms.policy.as_ref()?.objection(admission, &row.labels, model, provider(model));
    let mut first_objection = None;
    let is_permitted =
        |model: &&Name| objection(model).map(|cause| first_objection.get_or_insert(cause)).is_none();
    let Some(mut model) = choice::rank(&admission.models, admission.preferences.as_ref(), config)
        .into_iter()
        .find(is_permitted)
    else {
        return Err(refused(
            Reason::Policy,
            first_objection.unwrap_or_else(|| "this server has no model".into()),
        ));
    };

    let mut tried = Vec::new();
    loop {
        let price = config.models.get(model).and_then(|model| model.price);
        let (input, output) = (admission.input_tokens, admission.max_tokens);
        let grant = Grant {
            model: model.clone(),
            price,
            max_cost: price.map(|price| price.worst_case(input, output)),
        };
        let held = Amount::of_one_call(input, output, grant.max_cost);
        let (budget, cause) = match budgets::fit(&config.budgets, books, &row.who, held, price.is_some(), now)
        {
            Ok(counters) => {
                let mut row = Row {
                    outcome: Ending::Refused,
                    reason: Some(Reason::Lost),
                    duration_ms: admission.timeout_ms,
                    ..row.clone()
                };
                row.charge(model, input, output, grant.max_cost, true);
                let expires = now
                    .checked_add(Duration::from_millis(admission.timeout_ms) + CLOSING_TIME)
                    .unwrap_or(now);
                return Ok(Reservation { row, attempt: admission.attempt, grant, held, counters, expires });
            }
            Err(Blocked::ForNow(budget)) => return Err(Admitted::Wait(budget.name.clone())),
            Err(Blocked::Until(budget, cause)) => (budget, cause),
        };
        tried.push(model);
        let is_usable = |fallback: &&Name| {
            admission.models.contains(fallback) && !tried.contains(fallback) && objection(fallback).is_none()
        };
        model = budget.fallback.as_ref().filter(is_usable).ok_or_else(|| refused(Reason::Budget, cause))?;
    }
}
