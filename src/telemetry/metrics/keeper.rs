//! The keeper, as it sees itself and as a sidecar sees it.

use std::collections::HashSet;

use parking_lot::Mutex;
use prometheus::{GaugeVec, Histogram, HistogramVec, IntCounterVec, IntGauge, Opts};
use tower::{Service, ServiceExt};

use super::{Metrics, add, in_seconds};
use crate::domain::Name;
use crate::protocol::{AgentOrder, BudgetUse, Keeper, KeeperFault, Order};
use crate::telemetry::around::around;

pub struct KeeperMetrics {
    budget_used: GaugeVec,
    budgets_shown: Mutex<HashSet<Name>>,
    stops: IntGauge,
    writes: Histogram,
    orders: IntCounterVec,
    order_duration: HistogramVec,
}

impl Metrics {
    /// Present only in a process that has a keeper.
    pub fn keeper(&self) -> prometheus::Result<KeeperMetrics> {
        let used = Opts::new(
            "sluice_budget_used_ratio",
            "How much of a budget is used, by whoever has used most of theirs.",
        );
        let writes = in_seconds("sluice_store_write_duration_seconds", "Time to store one batch.");
        let orders = Opts::new("sluice_keeper_orders_total", "Orders that the keeper has answered.");
        let duration = in_seconds("sluice_keeper_order_duration_seconds", "Time to answer an order.");
        Ok(KeeperMetrics {
            budget_used: add(&self.registry, GaugeVec::new(used, &["budget"]))?,
            budgets_shown: Mutex::default(),
            stops: add(&self.registry, IntGauge::new("sluice_stops", "Stops in force."))?,
            writes: add(&self.registry, Histogram::with_opts(writes))?,
            orders: add(&self.registry, IntCounterVec::new(orders, &["order", "outcome"]))?,
            order_duration: add(&self.registry, HistogramVec::new(duration, &["order"]))?,
        })
    }

    /// A sidecar keeps asking for the controls, so this is current even while no server samples.
    pub fn reach(&self, keeper: Keeper) -> prometheus::Result<Keeper> {
        let reachable = IntGauge::new("sluice_keeper_reachable", "1 if the keeper served the last order.");
        let reachable = add(&self.registry, reachable)?;
        Ok(Keeper(tower::util::BoxCloneSyncService::new(keeper.0.map_result(move |told| {
            reachable.set(matches!(told, Ok(_) | Err(KeeperFault::Overloaded)).into());
            told
        }))))
    }
}

impl KeeperMetrics {
    /// `keeper`, with its orders counted and timed.
    pub fn watch(&self, keeper: Keeper) -> Keeper {
        let (orders, duration) = (self.orders.clone(), self.order_duration.clone());
        Keeper(around(keeper.0, move |keeper, order| {
            let name = match &order {
                Order::Agent { order: AgentOrder::Admit(_), .. } => "admit",
                Order::Agent { order: AgentOrder::Close(_), .. } => "close",
                Order::Agent { order: AgentOrder::Controls, .. } => "controls",
                Order::Admin(_) => "admin",
            };
            let timer = duration.with_label_values(&[name]).start_timer();
            let (work, orders) = (keeper.call(order), orders.clone());
            async move {
                let (told, _timer) = (work.await, timer);
                orders.with_label_values(&[name, if told.is_ok() { "served" } else { "failed" }]).inc();
                told
            }
        }))
    }

    /// `uses` has the fullest first. A budget that stays is never missing from a scrape, which would
    /// restart its alert's wait.
    pub fn show(&self, uses: &[BudgetUse], stops: usize) {
        let (mut shown, mut current) = (self.budgets_shown.lock(), HashSet::new());
        for used in uses.iter().filter(|used| current.insert(used.name.clone())) {
            self.budget_used.with_label_values(&[&*used.name]).set(used.ratio());
        }
        for gone in shown.difference(&current) {
            let _ = self.budget_used.remove_label_values(&[&**gone]);
        }
        *shown = current;
        self.stops.set(stops as i64);
    }

    pub async fn write<T>(&self, write: impl Future<Output = T>) -> T {
        let _timer = self.writes.start_timer();
        write.await
    }
}
