//! A budget's `warnAt`.

use super::ledger::{Counter, WarningKey};
use super::log::Event;
use super::transaction::Transaction;
use crate::config::Budget;
use crate::domain::{Row, Scope};
use crate::mcp::build::token;
use crate::protocol::{BudgetWarning, Record};

impl Transaction<'_> {
    /// Those that are due once this request has been charged to `users`.
    pub(super) fn warnings_for(&self, row: &Row, users: &[String]) -> Vec<BudgetWarning> {
        let counts = |budget: &&Budget| {
            budget.warn_at.is_some()
                && row
                    .all_attempts()
                    .iter()
                    .any(|attempt| budget.matches.counts(&row.who, Some(&attempt.model), &row.labels))
        };
        let of_budget = |budget| {
            Budget::shares_of(budget, &row.who, users)
                .into_iter()
                .filter_map(move |share| self.warning(budget, share))
        };
        self.settings.config.budgets.iter().filter(counts).flat_map(of_budget).collect()
    }

    pub(super) fn warn(&mut self, warning: BudgetWarning) {
        self.draft.warnings.push(warning.clone());
        self.emit(Event::Recorded(Record::Budget(warning)));
    }

    fn warning(&self, budget: &Budget, share: Scope) -> Option<BudgetWarning> {
        let (ledger, time) = (&self.state.ledger, self.draft.time);
        let key = WarningKey { budget: budget.name.clone(), share, resets: budget.window.end(time) };
        if ledger.warned.contains(&key) {
            return None;
        }
        // A reservation is mostly refunded, so it is no reason to wake anyone.
        let (Counter { spent, reserved }, _) =
            ledger.counted(&self.settings.config, budget, key.share.clone(), key.resets);
        let used = |measure| (spent - reserved).of(measure);
        let has_reached = |&(measure, limit): &(_, u64)| {
            limit > 0 && Some(used(measure) as f64 / limit as f64) >= budget.warn_at
        };
        let (measure, limit) = budget.limits().find(has_reached)?;
        let (used, limit) = (measure.number(used(measure)), measure.number(limit));
        let WarningKey { budget, share, resets } = key;
        Some(BudgetWarning { id: token(), time, budget, share, measure, used, limit, resets })
    }
}
