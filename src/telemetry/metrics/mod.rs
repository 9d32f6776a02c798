//! Every metric, as `docs/metrics.md` lists them. No label takes a value that a peer chose.

mod helpers;
mod injector;
mod jobs;
mod keeper;

use std::sync::OnceLock;
use std::time::Duration;

use clap::ValueEnum;
use prometheus::{
    CounterVec, Histogram, HistogramTimer, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec,
    Opts, PullingGauge, Registry, TextEncoder,
};
use tokio::runtime::Handle;

use self::helpers::{add, in_seconds};
pub use self::injector::InjectorMetrics;
use self::jobs::JobMetrics;
pub use self::keeper::KeeperMetrics;
use super::logs::writer::DROPPED;
use super::outcome::JobReply;
use super::spans;
use crate::domain::{Attempt, Ending, Name, Reason};
use crate::mcp::Method;
use crate::protocol::{Finished, Step, StepTime, Workers};

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    sampling_requests: IntCounterVec,
    sampling_duration: HistogramVec,
    sampling_waiting: IntGaugeVec,
    sampling_abandoned: IntCounterVec,
    tokens: IntCounterVec,
    cost: CounterVec,
    pub audit_backlog: IntGauge,
    pub audit_dropped: IntCounter,
    pub config_stale: IntGauge,
    memory_used: IntGaugeVec,
    mcp_requests: IntCounterVec,
    mcp_duration: HistogramVec,
    jobs: JobMetrics,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let counter = |name, help, labels| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauge = |name, help, labels| add(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let histogram =
            |name, help, labels| add(&registry, HistogramVec::new(in_seconds(name, help), labels));
        gauge("sluice_build_info", "Always 1.", &["version"])?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let tasks = || Handle::try_current().map_or(0, |runtime| runtime.metrics().num_alive_tasks()) as f64;
        add(&registry, PullingGauge::new("sluice_tasks", "Async tasks that are alive.", Box::new(tasks)))?;
        DROPPED.iter().try_for_each(|dropped| registry.register(Box::new(dropped.clone())))?;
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
            sampling_abandoned: counter(
                "sluice_sampling_abandoned_total",
                "Sampling requests that timed out, or were cancelled or stopped, at each stage.",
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
                    "Audit rows lost because too many were waiting, or had been rejected.",
                ),
            )?,
            config_stale: add(
                &registry,
                IntGauge::new("sluice_config_stale", "1 while the settings on disk are not all in force."),
            )?,
            memory_used: gauge(
                "sluice_memory_used_bytes",
                "What each server counts against limits.memory.",
                &["server"],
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
            jobs: JobMetrics::new(&registry)?,
            registry,
        })
    }

    /// Present only in a process that has a broker.
    pub fn broker_connected(&self) -> prometheus::Result<IntGauge> {
        add(&self.registry, IntGauge::new("sluice_broker_connected", "1 while connected to NATS."))
    }

    /// Present only in a proxy. One label, since Kubernetes gives `namespace` a meaning of its own.
    pub fn name_agent(&self, namespace: &Name, agent: &Name) -> prometheus::Result<()> {
        let info = Opts::new("sluice_agent_info", "Always 1. Names the agent that this proxy serves.");
        add(&self.registry, IntGauge::with_opts(info.const_label("agent", format!("{namespace}/{agent}"))))
            .map(|info| info.set(1))
    }

    /// Starts at 0 the series of a server that alerts read: `increase` misses one that is born at 1.
    pub fn expect(&self, server: &str) {
        self.requests(server, Ending::Answered, None);
        for reason in Reason::value_variants().iter().filter(|reason| **reason != Reason::Lost) {
            self.requests(server, Ending::Refused, Some(*reason));
        }
        for stage in ["approval", "review"] {
            self.sampling_abandoned.with_label_values(&[server, stage]);
        }
    }

    pub fn traffic(&self, server: &Name) -> ServerTraffic {
        self.expect(server);
        ServerTraffic {
            metrics: self.clone(),
            server: server.clone(),
            series: [const { OnceLock::new() }; _],
        }
    }

    /// Counts a request as waiting at `step` until the result is dropped.
    pub fn waiting(&self, server: &str, step: Step) -> Waiting {
        let gauge = self.sampling_waiting.with_label_values(&[server, step.into()]);
        gauge.inc();
        Waiting(gauge)
    }

    /// Counts a request that has ended, and describes it on its span.
    pub fn count(&self, Finished { row, steps, .. }: &Finished, took: Duration) {
        spans::ended(row);
        let server: &str = &row.who.server;
        self.requests(server, row.outcome, row.reason).inc();
        self.sampling_duration.with_label_values(&[server, "total"]).observe(took.as_secs_f64());
        for StepTime { step, took, is_complete } in steps {
            let labels = [server, step.into()];
            self.sampling_duration.with_label_values(&labels).observe(took.as_secs_f64());
            self.sampling_abandoned.with_label_values(&labels).inc_by((!is_complete).into());
        }
        for Attempt { model, tokens, cost_usd: cost, .. } in &row.attempts {
            let Some(tokens) = tokens else { continue };
            self.tokens.with_label_values(&[server, model, "input"]).inc_by(tokens.input);
            self.tokens.with_label_values(&[server, model, "output"]).inc_by(tokens.output);
            if let Some(cost) = *cost {
                self.cost.with_label_values(&[server, model]).inc_by(cost.into());
            }
        }
    }

    /// `service`, with its jobs counted and timed. The name must come from the settings.
    pub fn worker<Reply: JobReply>(&self, name: &str, service: Workers<Reply>) -> Workers<Reply> {
        self.jobs.watch(name, service)
    }

    pub fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    fn requests(&self, server: &str, outcome: Ending, reason: Option<Reason>) -> IntCounter {
        self.sampling_requests.with_label_values(&[server, outcome.into(), reason.map_or("", Into::into)])
    }
}

pub struct Waiting(IntGauge);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// One server's series, looked up once, since every relayed request touches them.
pub struct ServerTraffic {
    metrics: Metrics,
    server: Name,
    series: [OnceLock<(IntCounter, Histogram)>; Method::COUNT],
}

impl ServerTraffic {
    pub fn show_memory(&self, bytes: usize) {
        self.metrics.memory_used.with_label_values(&[&*self.server]).set(bytes as i64);
    }

    /// Counts a request, and times it until the timer is dropped.
    pub fn request(&self, method: Method) -> HistogramTimer {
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
