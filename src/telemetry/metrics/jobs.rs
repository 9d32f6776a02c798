//! What each model and approver of this process does, whether NATS or the gate itself calls it.

use std::mem::DropGuard;

use prometheus::{HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry};
use tower::Service;

use super::helpers::{add, in_seconds, under_way};
use crate::protocol::Workers;
use crate::telemetry::around::around;
use crate::telemetry::outcome::{self, JobReply};

#[derive(Clone)]
pub(super) struct JobMetrics {
    ended: IntCounterVec,
    running: IntGaugeVec,
    duration: HistogramVec,
}

impl JobMetrics {
    pub(super) fn new(registry: &Registry) -> prometheus::Result<Self> {
        let ended = Opts::new("sluice_jobs_total", "Jobs that have ended.");
        let running = Opts::new("sluice_jobs_running", "Jobs that a worker now has.");
        let duration = in_seconds("sluice_job_duration_seconds", "Time that a worker took over a job.");
        Ok(Self {
            ended: add(registry, IntCounterVec::new(ended, &["kind", "worker", "outcome"]))?,
            running: add(registry, IntGaugeVec::new(running, &["kind", "worker"]))?,
            duration: add(registry, HistogramVec::new(duration, &["kind", "worker"]))?,
        })
    }

    pub(super) fn watch<Reply: JobReply>(&self, name: &str, service: Workers<Reply>) -> Workers<Reply> {
        let (labels, JobMetrics { ended, running, duration }) = ([Reply::KIND, name], self.clone());
        let (running, duration) = (running.with_label_values(&labels), duration.with_label_values(&labels));
        let name = std::sync::Arc::<str>::from(name);
        let ended = move |outcome: &str| ended.with_label_values(&[Reply::KIND, &name, outcome]);
        Reply::outcomes().into_iter().for_each(|outcome| drop(ended(outcome)));
        let abandoned = ended("abandoned");
        around(service, move |service, offer| {
            let (work, ended) = (service.call(offer), ended.clone());
            let running = under_way(running.clone(), &duration);
            let abandoned = DropGuard::new(abandoned.clone(), |count| count.inc());
            async move {
                let (reply, _running) = (work.await, running);
                DropGuard::dismiss(abandoned);
                let (Ok(outcome) | Err(outcome)) = outcome::of(&reply);
                ended(outcome).inc();
                reply
            }
        })
    }
}
