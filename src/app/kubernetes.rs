//! The parts of `sluice serve` that only a cluster needs: the injector, and the keeper's auth callout.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use async_nats::Client;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::reload::Reloader;
use super::{Shutdown, bind, start_admin};
use crate::broker;
use crate::cluster::callout::Callout;
use crate::cluster::injector;
use crate::config::{Config, Live};
use crate::net::tls::Certificate;
use crate::protocol::subjects::ClientRole;
use crate::telemetry::Metrics;

/// The injector in a process of its own, which has no login to the broker.
pub(super) async fn run_injector(
    reloader: Reloader,
    live: &Live,
    admin: Option<SocketAddr>,
    shutdown: Shutdown,
) -> anyhow::Result<()> {
    let (metrics, tasks, stop) = (Metrics::new()?, TaskTracker::new(), shutdown.begun.clone());
    start_injector(live, &metrics, &stop, &tasks)?;
    let awaited = Arc::new(move || stop.is_cancelled().then_some("shutting down"));
    let admin = admin.map(|address| start_admin(address, metrics.clone(), awaited)).transpose()?;
    tracing::info!(admin, "ready");
    shutdown.begun.run_until_cancelled(reloader.follow(&metrics, async |_: &Arc<Config>| Ok(()))).await;
    tasks.close();
    shutdown.drain(tasks.wait()).await;
    Ok(())
}

pub(super) fn start_injector(
    live: &Live,
    metrics: &Metrics,
    stop: &CancellationToken,
    tasks: &TaskTracker,
) -> anyhow::Result<()> {
    let config = live.now();
    let settings =
        config.injector.as_ref().context("`sluice serve injector` needs `injector` in the file")?;
    let certificate = Certificate::load(&settings.cert_file, &settings.key_file).context("injector")?;
    let listener = bind("injector.listen", settings.listen.0)?;
    tracing::info!(listen = %listener.local_addr()?, "injecting sidecars");
    tasks.spawn(injector::serve(
        listener,
        certificate,
        live.clone(),
        metrics.injector()?,
        stop.clone(),
        tasks.clone(),
    ));
    Ok(())
}

/// Returns the callout's own connection, if the file has a `callout`.
pub(super) async fn start_callout(live: &Live, stop: &CancellationToken) -> anyhow::Result<Option<Client>> {
    let config = live.now();
    let Some((settings, nats)) = config.callout.as_ref().zip(config.nats.as_ref()) else { return Ok(None) };
    let callout = Callout::new(settings, live.clone()).context("callout")?;
    // The scraped gauge is that of the keeper's main connection. This one shows in /readyz.
    let client =
        broker::connect(&settings.login(nats), &ClientRole::Keeper, None).await.context("callout")?;
    tokio::spawn(stop.clone().run_until_cancelled_owned(callout.serve(client.clone()).await?));
    Ok(Some(client))
}
