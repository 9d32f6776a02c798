//! What the admission webhook does with the pods that ask for a sidecar.

use prometheus::{IntCounter, IntCounterVec, Opts};

use super::Metrics;
use super::helpers::add;

#[derive(Clone)]
pub struct InjectorMetrics {
    pub injected: IntCounter,
    pub refused: IntCounter,
}

impl Metrics {
    /// Present only in a process that has an injector.
    pub fn injector(&self) -> prometheus::Result<InjectorMetrics> {
        let pods = Opts::new("sluice_injections_total", "Pods that asked for a sidecar.");
        let pods = add(&self.registry, IntCounterVec::new(pods, &["outcome"]))?;
        let [injected, refused] = ["injected", "refused"].map(|outcome| pods.with_label_values(&[outcome]));
        Ok(InjectorMetrics { injected, refused })
    }
}
