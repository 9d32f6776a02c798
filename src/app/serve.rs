//! `sluice serve`: the roles that sidecars reach over NATS.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tokio_util::task::TaskTracker;

use super::{Shutdown, start_admin, workers};
use crate::broker::{self, Kind, Pace, Worker};
use crate::config::{Provider, Source};
use crate::telemetry::Metrics;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    /// Answers model jobs. The only role that reads provider keys
    Model,
}

/// With no role named, runs all that the file calls for.
pub async fn run(
    source: Source,
    roles: &[Role],
    admin: Option<SocketAddr>,
    shutdown: Shutdown,
) -> anyhow::Result<()> {
    let config = source.load()?;
    let nats = config.nats.as_ref().context(
        "`sluice serve` needs `nats` or --nats; without a broker, `sluice proxy` runs the workers itself",
    )?;
    let (metrics, tasks) = (Metrics::new()?, TaskTracker::new());
    let client = broker::connect(nats, metrics.broker_connected()?).await?;

    if roles.is_empty() || roles.contains(&Role::Model) {
        let services = workers::models(&config, |_| true)?;
        ensure!(
            !services.is_empty(),
            "no model is configured for a worker to serve; add one under `models`, or pass --model"
        );
        for (name, service) in services {
            let is_free = config.models.get(&name).is_some_and(|model| model.provider == Provider::Echo);
            let pace = if is_free { Pace::Quick } else { Pace::Slow };
            Worker { client: client.clone(), kind: Kind::Model, name, pace, service }
                .start(shutdown.begun.clone(), &tasks)
                .await?;
        }
    }

    let (broker, begun) = (client.clone(), shutdown.begun.clone());
    let awaited = move || match begun.is_cancelled() {
        true => Some("shutting down"),
        false => (!broker::is_connected(&broker)).then_some("not connected to NATS"),
    };
    let admin = admin.map(|address| start_admin(address, metrics, Arc::new(awaited))).transpose()?;
    tracing::info!(admin, "started");
    // Subscriptions go ahead of the flush, which waits for the first connection.
    if shutdown.begun.run_until_cancelled(client.flush()).await.is_some() {
        tracing::info!(admin, "ready");
    }
    shutdown.begun.cancelled().await;
    tasks.close();
    shutdown.drain(tasks.wait()).await;
    if broker::is_connected(&client) {
        shutdown.drain(client.flush()).await;
    }
    Ok(())
}
