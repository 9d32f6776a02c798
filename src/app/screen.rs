//! The `screen` approver as a worker on NATS.

use async_nats::Client;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::broker::{Execution, JobMemory, Worker};
use crate::config::{Live, SCREEN_APPROVER};
use crate::domain::Name;
use crate::protocol::subjects::JobKind;
use crate::protocol::{Decision, Workers};
use crate::screen;
use crate::telemetry::{Metrics, spans};

pub(super) fn service(config: Live, metrics: &Metrics) -> Workers<Decision> {
    metrics.worker(SCREEN_APPROVER, spans::approver(SCREEN_APPROVER, screen::service(config)))
}

pub(super) struct ScreenWorker {
    unstarted: Option<Worker<Decision>>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl ScreenWorker {
    pub(super) fn new(
        client: Client,
        config: Live,
        metrics: &Metrics,
        memory: JobMemory,
        stop: CancellationToken,
        tasks: TaskTracker,
    ) -> Self {
        let (name, service) = (Name::nearest(SCREEN_APPROVER), service(config, metrics));
        Self {
            unstarted: Some(Worker {
                client,
                kind: JobKind::Review,
                name,
                execution: Execution::Immediate,
                service,
                memory,
            }),
            stop,
            tasks,
        }
    }

    /// Once started it stays, since sidecars do not all reload at the same moment.
    pub(super) async fn run_if(&mut self, is_wanted: bool) -> anyhow::Result<()> {
        match self.unstarted.take_if(|_| is_wanted) {
            Some(worker) => worker.start(self.stop.clone(), &self.tasks).await,
            None => Ok(()),
        }
    }
}
