//! The keeper, as it sees itself and as a sidecar sees it.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::{Gauge, GaugeVec, Histogram, HistogramVec, IntCounterVec, IntGauge, Opts};
use tower::{Service, ServiceExt};

use super::Metrics;
use super::helpers::{add, in_seconds};
use crate::domain::Name;
use crate::protocol::{BudgetUse, Keeper, KeeperFault, KeeperRequest, StoreSize};
use crate::telemetry::around::around;

#[derive(Clone)]
pub struct KeeperMetrics {
    budget_used: GaugeVec,
    budget_warning: GaugeVec,
    budgets_shown: Arc<Mutex<HashSet<Name>>>,
    stops: IntGauge,
    pub store_lost: IntGauge,
    store_bytes: IntGauge,
    store_used: Gauge,
    writes: Histogram,
    requests: IntCounterVec,
    request_duration: HistogramVec,
}

impl Metrics {
    /// Present only in a process that has a keeper.
    pub fn keeper(&self) -> prometheus::Result<KeeperMetrics> {
        let used = Opts::new(
            "sluice_budget_used_ratio",
            "How much of a budget is used, by whoever has used most of theirs.",
        );
        let warning =
            Opts::new("sluice_budget_warning", "1 from when a budget reaches its warnAt until it resets.");
        let writes = in_seconds("sluice_store_write_duration_seconds", "Time to store one batch.");
        let requests = Opts::new("sluice_keeper_orders_total", "Requests that the keeper has answered.");
        let duration = in_seconds("sluice_keeper_order_duration_seconds", "Time to answer a request.");
        Ok(KeeperMetrics {
            budget_used: add(&self.registry, GaugeVec::new(used, &["budget"]))?,
            budget_warning: add(&self.registry, GaugeVec::new(warning, &["budget"]))?,
            budgets_shown: Arc::default(),
            stops: add(&self.registry, IntGauge::new("sluice_stops", "Stops in force."))?,
            store_lost: add(
                &self.registry,
                IntGauge::new("sluice_store_lost", "1 while the store waits to be restored or accepted."),
            )?,
            store_bytes: add(&self.registry, IntGauge::new("sluice_store_bytes", "The size of the store."))?,
            store_used: add(
                &self.registry,
                Gauge::new("sluice_store_used_ratio", "How much of its room the store takes."),
            )?,
            writes: add(&self.registry, Histogram::with_opts(writes))?,
            requests: add(&self.registry, IntCounterVec::new(requests, &["order", "outcome"]))?,
            request_duration: add(&self.registry, HistogramVec::new(duration, &["order"]))?,
        })
    }

    /// A sidecar keeps asking for the controls, so this is current even while no server samples.
    pub fn reach(&self, keeper: Keeper) -> prometheus::Result<Keeper> {
        let reachable = IntGauge::new("sluice_keeper_reachable", "1 if the keeper served the last request.");
        let reachable = add(&self.registry, reachable)?;
        Ok(Keeper(tower::util::BoxCloneSyncService::new(keeper.0.map_result(move |response| {
            reachable.set(matches!(response, Ok(_) | Err(KeeperFault::Overloaded)).into());
            response
        }))))
    }
}

impl KeeperMetrics {
    /// `keeper`, with its requests counted and timed.
    pub fn watch(&self, keeper: Keeper) -> Keeper {
        let (requests, duration) = (self.requests.clone(), self.request_duration.clone());
        Keeper(around(keeper.0, move |keeper, request| {
            let name = match &request {
                KeeperRequest::Admit(_) => "admit",
                KeeperRequest::Close(_) => "close",
                KeeperRequest::Controls(_) => "controls",
                KeeperRequest::Admin(_) => "admin",
            };
            let timer = duration.with_label_values(&[name]).start_timer();
            let (work, requests) = (keeper.call(request), requests.clone());
            async move {
                let (response, _timer) = (work.await, timer);
                requests.with_label_values(&[name, if response.is_ok() { "served" } else { "failed" }]).inc();
                response
            }
        }))
    }

    /// `uses` has the fullest first. A budget that stays is never missing from a scrape, which would
    /// restart its alert's wait.
    pub fn show(&self, uses: &[BudgetUse], warned: &[&Name], stops: usize) {
        let (mut shown, mut current) = (self.budgets_shown.lock(), HashSet::new());
        for used in uses.iter().filter(|used| current.insert(used.name.clone())) {
            self.budget_used.with_label_values(&[&*used.name]).set(used.ratio());
            self.budget_warning.with_label_values(&[&*used.name]).set(warned.contains(&&used.name).into());
        }
        for gone in shown.difference(&current) {
            let _ = self.budget_used.remove_label_values(&[&**gone]);
            let _ = self.budget_warning.remove_label_values(&[&**gone]);
        }
        *shown = current;
        self.stops.set(stops as i64);
    }

    pub fn show_size(&self, size: StoreSize, is_full: bool) {
        self.store_bytes.set(size.bytes.cast_signed());
        self.store_used.set(if is_full { 1.0 } else { size.used_ratio().unwrap_or(0.0) });
    }

    pub async fn write<T>(&self, write: impl Future<Output = T>) -> T {
        let _timer = self.writes.start_timer();
        write.await
    }
}
