//! A keeper with no store, which admits by the same code against a ledger of its own.

use std::time::Duration;

use jiff::Timestamp;

use super::budgets::Demand;
use super::flat_rates::FlatRates;
use super::ledger::{Counter, CounterKey, Ledger};
use super::{KeeperSettings, admit};
use crate::domain::{Amount, Name, Pricing, Reason, Refusal, Row, Tokens, Usd};
use crate::protocol::{Admission, Admitted, Allocation};

/// Requests come nearly in the order of their times.
const LATENESS: Duration = Duration::from_hours(1);

pub struct Simulation {
    settings: KeeperSettings,
    rates: FlatRates,
    ledger: Ledger,
    /// Those of the last admission.
    counters: Vec<CounterKey>,
    tidied: Timestamp,
}

impl Simulation {
    pub fn new(settings: KeeperSettings) -> Self {
        let mut ledger = Ledger::default();
        for budget in &settings.config.budgets {
            ledger.note_shape(budget.name.clone(), ledger.only_shape(budget));
        }
        Self { settings, rates: FlatRates::default(), ledger, counters: Vec::new(), tidied: Timestamp::MIN }
    }

    /// Nothing is held: `settle` charges what the call then used.
    pub fn admit(&mut self, admission: &Admission, now: Timestamp) -> Result<Allocation, Refusal> {
        let past = now.checked_sub(LATENESS).unwrap_or(now);
        if past.duration_since(self.tidied).unsigned_abs() > LATENESS {
            self.ledger.forget_ended(past, past);
            self.tidied = past;
        }
        let period = Duration::from_millis(admission.timeout_ms);
        let pricing = |model: &Name, tokens| self.pricing(model, tokens, now, period);
        match admit::plan(&self.settings, &pricing, &self.ledger, admission, now) {
            Ok(plan) => {
                self.counters = plan.counters;
                Ok(plan.allocation)
            }
            Err(Admitted::Refused(refusal)) => Err(refusal),
            // Only a reservation in flight makes a request wait.
            Err(_) => Err(Refusal::new(Reason::Timeout, "it would wait for room in a budget")),
        }
    }

    pub fn cost(&self, model: &Name, tokens: Tokens, time: Timestamp) -> Option<Usd> {
        self.pricing(model, tokens, time, Duration::ZERO)?.of(tokens, time)
    }

    fn pricing(&self, model: &Name, tokens: Tokens, time: Timestamp, period: Duration) -> Option<Pricing> {
        Some(self.rates.of(model, self.settings.pricing(model)?, tokens, time, period))
    }

    pub fn settle(&mut self, used: Amount) {
        for key in self.counters.drain(..) {
            self.ledger.counters.entry(key).or_default().add(Counter { spent: used, ..Counter::default() });
        }
    }

    /// Counts what a request really used, whether or not it fits.
    pub fn charge(&mut self, row: &Row, now: Timestamp) {
        let (config, users) =
            (self.settings.config.clone(), row.users().into_iter().map(String::from).collect::<Vec<_>>());
        self.counters.clear();
        for attempt in row.all_attempts().iter() {
            let demand = Demand {
                row,
                users: &users,
                model: &attempt.model,
                amount: attempt.amount(),
                is_priced: true,
            };
            for budget in config.budgets.iter().filter(|budget| demand.counts_in(budget)) {
                for share in budget.shares_of(&row.who, &users) {
                    self.counters
                        .extend(self.ledger.counted(&config, budget, share, budget.window.end(now)).1);
                }
            }
            self.settle(demand.amount);
        }
    }
}
