//! Every metric of the proxy. No label takes a value that a peer chose.

use std::sync::OnceLock;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    CounterVec, GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, TextEncoder,
};

use crate::mcp::Method;
use crate::sampling::{BudgetUse, Name, Row, Tokens, Usd};

/// From a relayed call on loopback to a person's review.
const SECONDS: [f64; 14] =
    [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    sampling_requests: IntCounterVec,
    sampling_duration: HistogramVec,
    sampling_waiting: IntGaugeVec,
    tokens: IntCounterVec,
    cost: CounterVec,
    pub audit_backlog: IntGauge,
    pub audit_dropped: IntCounter,
    pub config_stale: IntGauge,
    mcp_requests: IntCounterVec,
    mcp_duration: HistogramVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let counter = |name, help, labels| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauge = |name, help, labels| add(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let histogram = |name, help, labels| {
            add(&registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.into()), labels))
        };
        Ok(Self {
            sampling_requests: counter(
                "sluice_sampling_requests_total",
                "Sampling requests that have ended.",
                &["server", "outcome", "reason"],
            )?,
            sampling_duration: histogram(
                "sluice_sampling_duration_seconds",
                "Time that sampling requests spent at each stage.",
                &["server", "stage"],
            )?,
            sampling_waiting: gauge(
                "sluice_sampling_waiting",
                "Sampling requests now at each stage.",
                &["server", "stage"],
            )?,
            tokens: counter(
                "sluice_tokens_total",
                "Tokens that servers have used.",
                &["server", "model", "type"],
            )?,
            cost: add(
                &registry,
                CounterVec::new(
                    Opts::new("sluice_cost_usd_total", "What servers have spent on models."),
                    &["server", "model"],
                ),
            )?,
            audit_backlog: add(
                &registry,
                IntGauge::new("sluice_audit_backlog", "Audit rows that wait for the keeper."),
            )?,
            audit_dropped: add(
                &registry,
                IntCounter::new(
                    "sluice_audit_dropped_total",
                    "Audit rows lost because too many were waiting.",
                ),
            )?,
            config_stale: add(
                &registry,
                IntGauge::new("sluice_config_stale", "1 while the settings on disk are not all in force."),
            )?,
            mcp_requests: counter(
                "sluice_mcp_requests_total",
                "MCP requests from the agent.",
                &["server", "method"],
            )?,
            mcp_duration: histogram(
                "sluice_mcp_request_duration_seconds",
                "Time from an agent's request to its end.",
                &["server", "method"],
            )?,
            registry,
        })
    }

    /// Present only in a process that has a broker.
    pub fn broker_connected(&self) -> prometheus::Result<IntGauge> {
        add(&self.registry, IntGauge::new("sluice_broker_connected", "1 while connected to NATS."))
    }

    pub fn traffic(&self, server: &Name) -> ServerTraffic {
        ServerTraffic {
            metrics: self.clone(),
            server: server.clone(),
            series: [const { OnceLock::new() }; _],
        }
    }

    /// Counts `work` as waiting at `stage` until it ends or is dropped.
    pub async fn stage<T>(&self, server: &str, stage: &'static str, work: impl Future<Output = T>) -> T {
        struct Waiting(IntGauge);
        impl Drop for Waiting {
            fn drop(&mut self) {
                self.0.dec();
            }
        }
        let waiting = Waiting(self.sampling_waiting.with_label_values(&[server, stage]));
        waiting.0.inc();
        let _timer = self.sampling_duration.with_label_values(&[server, stage]).start_timer();
        work.await
    }

    pub fn count(&self, row: &Row, took: Duration) {
        let server: &str = &row.who.server;
        self.sampling_requests
            .with_label_values(&[server, row.outcome.into(), row.reason.map_or("", Into::into)])
            .inc();
        self.sampling_duration.with_label_values(&[server, "total"]).observe(took.as_secs_f64());
    }

    pub fn spend(&self, server: &str, model: &str, tokens: Tokens, cost: Option<Usd>) {
        self.tokens.with_label_values(&[server, model, "input"]).inc_by(tokens.input);
        self.tokens.with_label_values(&[server, model, "output"]).inc_by(tokens.output);
        if let Some(cost) = cost {
            self.cost.with_label_values(&[server, model]).inc_by(cost.into());
        }
    }

    /// Present only in a process that has a keeper.
    pub fn keeper(&self) -> prometheus::Result<KeeperMetrics> {
        let used = Opts::new(
            "sluice_budget_used_ratio",
            "How much of a budget is used, by whoever has used most of theirs.",
        );
        let writes = HistogramOpts::new("sluice_store_write_duration_seconds", "Time to store one batch.")
            .buckets(SECONDS.into());
        Ok(KeeperMetrics {
            budget_used: add(&self.registry, GaugeVec::new(used, &["budget"]))?,
            stops: add(&self.registry, IntGauge::new("sluice_stops", "Stops in force."))?,
            writes: add(&self.registry, Histogram::with_opts(writes))?,
        })
    }

    pub fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

fn add<C: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let metric = metric?;
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

/// One server's series, looked up once, since every relayed request touches them.
pub struct ServerTraffic {
    metrics: Metrics,
    server: Name,
    series: [OnceLock<(IntCounter, Histogram)>; Method::COUNT],
}

impl ServerTraffic {
    /// Counts a request, and times it until the timer is dropped.
    pub fn request(&self, method: Method) -> prometheus::HistogramTimer {
        let (requests, duration) = self.series[method as usize].get_or_init(|| {
            let labels = [&self.server, method.name()];
            (
                self.metrics.mcp_requests.with_label_values(&labels),
                self.metrics.mcp_duration.with_label_values(&labels),
            )
        });
        requests.inc();
        duration.start_timer()
    }
}

pub struct KeeperMetrics {
    budget_used: GaugeVec,
    stops: IntGauge,
    writes: Histogram,
}

impl KeeperMetrics {
    /// `uses` has the fullest first.
    pub fn show(&self, uses: &[BudgetUse], stops: usize) {
        self.budget_used.reset();
        uses.iter()
            .rev()
            .for_each(|used| self.budget_used.with_label_values(&[&*used.name]).set(used.ratio()));
        self.stops.set(stops as i64);
    }

    pub async fn write<T>(&self, write: impl Future<Output = T>) -> T {
        let _timer = self.writes.start_timer();
        write.await
    }
}
