//! Whether a model call fits, and how full each budget is.

use jiff::Timestamp;

use super::ledger::{Counter, CounterKey, Ledger};
use crate::config::{Budget, Config};
use crate::domain::{Amount, Measure, Name, Reason, Refusal, Row, Scope};
use crate::protocol::BudgetUse;

pub(super) enum Blocked<'b> {
    /// Refunds of reservations in flight may still make room.
    ForNow(&'b Budget),
    Until(&'b Budget, Box<Refusal>),
}

/// The worst case of one model call.
pub(super) struct Demand<'a> {
    pub(super) row: &'a Row,
    pub(super) users: &'a [String],
    pub(super) model: &'a Name,
    pub(super) amount: Amount,
    pub(super) is_priced: bool,
}

/// The counters that it must be reserved in, if every matching budget has room for it.
pub(super) fn fit<'b>(
    config: &'b Config,
    ledger: &Ledger,
    demand: &Demand<'_>,
    now: Timestamp,
) -> Result<Vec<CounterKey>, Blocked<'b>> {
    let (mut keys, mut blocking) = (Vec::new(), None);
    for budget in config.budgets.iter().filter(|budget| demand.counts_in(budget)) {
        let ends = budget.window.end(now);
        for share in budget.shares_of(&demand.row.who, demand.users) {
            let (Counter { spent, reserved }, key) = ledger.counted(config, budget, share.clone(), ends);
            // A call that is under way counts as a request whatever it uses.
            let certain = spent - Amount { requests: 0, ..reserved };
            if let Some(refusal) = demand.refusal(budget, &share, certain, ends) {
                return Err(Blocked::Until(budget, refusal.into()));
            }
            let is_blocked = budget.limits().any(|(measure, limit)| demand.is_over(spent, measure, limit));
            blocking = blocking.or(is_blocked.then_some(budget));
            keys.extend(key);
        }
    }
    blocking.map_or(Ok(keys), |budget| Err(Blocked::ForNow(budget)))
}

impl Demand<'_> {
    pub(super) fn counts_in(&self, budget: &Budget) -> bool {
        budget.matches.counts(&self.row.who, Some(self.model), &self.row.labels)
    }

    fn is_over(&self, before: Amount, measure: Measure, limit: u64) -> bool {
        self.amount.of(measure) > 0 && (before + self.amount).of(measure) > limit
    }

    /// The amounts are for operators alone, since they tell of others' spending.
    fn refusal(&self, budget: &Budget, share: &Scope, used: Amount, ends: Timestamp) -> Option<Refusal> {
        let (name, model) = (&budget.name, self.model);
        let is_unpriced = |measure| measure == Measure::Usd && !self.is_priced;
        let (measure, limit) = budget
            .limits()
            .find(|&(measure, limit)| is_unpriced(measure) || self.is_over(used, measure, limit))?;
        let refusal = |cause| Refusal::new(Reason::Budget, cause).by(format!("budgets.{name}"));
        if is_unpriced(measure) {
            let cause = format!("budget `{name}` counts USD, and the model has no price");
            return Some(
                refusal(cause).with_detail(format!("model `{model}`")).by(format!("models.{model}.price")),
            );
        }
        let cause = match limit > 0 && self.is_over(Amount::default(), measure, limit) {
            true => {
                format!("it may use more {measure} than budget `{name}` has for a whole {}", budget.window)
            }
            false => format!("budget `{name}` has too few {measure} left; it resets at {ends}"),
        };
        let [used, limit, wanted] =
            [used.of(measure), limit, self.amount.of(measure)].map(|units| measure.text(units));
        // The row names the users.
        let whose = match share {
            Scope { user: Some(_), .. } => " by its user".into(),
            _ if share.is_everything() => String::new(),
            _ => format!(" by {share}"),
        };
        Some(refusal(cause).with_detail(format!(
            "{used} of {limit} {measure} used{whose}, and it had to reserve {wanted} for model `{model}`"
        )))
    }
}

/// Each limit in its current window, the fullest first. A budget that nobody has used is there too.
pub(super) fn uses(config: &Config, ledger: &Ledger, now: Timestamp) -> Vec<BudgetUse> {
    let mut uses = Vec::new();
    for budget in &config.budgets {
        let (resets, matched) = (budget.window.end(now), budget.matches.scope());
        let counting = (!budget.matches.is_only_scope()).then(|| budget.matches.to_string());
        let mut shares: Vec<_> = ledger
            .shares(config, budget, resets)
            .into_iter()
            .map(|(share, counter)| (share, counter.spent))
            .collect();
        if shares.is_empty() {
            shares.push(Default::default());
        }
        for ((share, spent), (measure, limit)) in
            shares.iter().flat_map(|share| budget.limits().map(move |limit| (share, limit)))
        {
            let (Scope { namespace, agent, server, user }, matched) = (share.clone(), matched.clone());
            let scope = Scope {
                namespace: namespace.or(matched.namespace),
                agent: agent.or(matched.agent),
                server: server.or(matched.server),
                user,
            };
            uses.push(BudgetUse {
                name: budget.name.clone(),
                scope,
                counting: counting.clone(),
                measure,
                used: measure.number(spent.of(measure)),
                limit: measure.number(limit),
                resets,
            });
        }
    }
    uses.sort_by(|a, b| b.ratio().total_cmp(&a.ratio()));
    uses
}
