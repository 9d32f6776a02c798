//! Whether a model call fits, and how full each budget is.

use jiff::Timestamp;

use super::ledger::{Counter, CounterKey, Ledger};
use crate::config::Budget;
use crate::domain::{Amount, Measure, Scope, Usd, Who};
use crate::protocol::BudgetUse;

pub(super) enum Blocked<'b> {
    /// Refunds of reservations in flight may still make room.
    ForNow(&'b Budget),
    Until(&'b Budget, String),
}

/// The counters that `wanted` must be reserved in, if every matching budget has room for it.
pub(super) fn fit<'b>(
    budgets: &'b [Budget],
    ledger: &Ledger,
    who: &Who,
    wanted: Amount,
    is_priced: bool,
    now: Timestamp,
) -> Result<Vec<CounterKey>, Blocked<'b>> {
    let (mut keys, mut blocking) = (Vec::new(), None);
    for budget in budgets.iter().filter(|budget| budget.matches.covers(who)) {
        let (ends, name) = (budget.window.end(now), &budget.name);
        let (Counter { spent, reserved }, key) = ledger.counted(budget, budget.share_of(who), ends);
        // A call that is under way counts as a request whatever it uses.
        let certain = spent - Amount { requests: 0, ..reserved };
        for (measure, limit) in budget.limits() {
            let is_over = |before: Amount| wanted.of(measure) > 0 && (before + wanted).of(measure) > limit;
            let cause = match measure {
                Measure::Usd if !is_priced => {
                    format!("budget `{name}` counts USD, and the model has no price")
                }
                _ if limit > 0 && is_over(Amount::default()) => format!(
                    "it may use more {measure} than budget `{name}` has for a whole {}",
                    budget.window
                ),
                _ if is_over(certain) => {
                    format!("budget `{name}` has too few {measure} left; it resets at {ends}")
                }
                _ => {
                    blocking = blocking.or(is_over(spent).then_some(budget));
                    continue;
                }
            };
            return Err(Blocked::Until(budget, cause));
        }
        keys.extend(key);
    }
    blocking.map_or(Ok(keys), |budget| Err(Blocked::ForNow(budget)))
}

/// Each limit in its current window, the fullest first. A budget that nobody has used is there too.
pub(super) fn uses(budgets: &[Budget], ledger: &Ledger, now: Timestamp) -> Vec<BudgetUse> {
    let mut uses = Vec::new();
    for budget in budgets {
        let resets = budget.window.end(now);
        let mut shares: Vec<_> = ledger
            .shares(budget, resets)
            .into_iter()
            .map(|(share, counter)| (share, counter.spent))
            .collect();
        if shares.is_empty() {
            shares.push(Default::default());
        }
        for ((share, spent), (measure, limit)) in
            shares.iter().flat_map(|share| budget.limits().map(move |limit| (share, limit)))
        {
            let shown = |units: u64| if measure == Measure::Usd { Usd(units).into() } else { units as f64 };
            let (Scope { namespace, agent, server }, matches) = (share.clone(), budget.matches.clone());
            let scope = Scope {
                namespace: namespace.or(matches.namespace),
                agent: agent.or(matches.agent),
                server: server.or(matches.server),
            };
            uses.push(BudgetUse {
                name: budget.name.clone(),
                scope,
                measure,
                used: shown(spent.of(measure)),
                limit: shown(limit),
                resets,
            });
        }
    }
    uses.sort_by(|a, b| b.ratio().total_cmp(&a.ratio()));
    uses
}
