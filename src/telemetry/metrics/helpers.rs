//! What every group of metrics is built with.

use std::mem::DropGuard;

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntGauge, Registry};

/// From a relayed call on loopback to a person's review.
const SECONDS: [f64; 14] =
    [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];

pub(super) fn in_seconds(name: &str, help: &str) -> HistogramOpts {
    HistogramOpts::new(name, help).buckets(SECONDS.into())
}

pub(super) fn add<C: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let metric = metric?;
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

/// Counts work in `gauge`, and times it, until the guard is dropped.
pub(super) fn under_way(gauge: IntGauge, duration: &Histogram) -> impl Sized + use<> {
    gauge.inc();
    (DropGuard::new(gauge, |gauge| gauge.dec()), duration.start_timer())
}
