//! `sluice serve direct`: the direct door alone, for servers that many agents share.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::direct_port::Port;
use super::reload::Reloader;
use super::shutdown::LAST_ROWS;
use super::sidecar::Sidecar;
use super::{Shutdown, start_admin};
use crate::config::{Config, Live};
use crate::direct::SharedServers;
use crate::telemetry::Metrics;

const DEFAULT_PORT: u16 = 8644;
const FIRST_CONTROLS: Duration = Duration::from_millis(500);

pub(super) async fn run(
    reloader: Reloader,
    live: &Live,
    admin: Option<SocketAddr>,
    shutdown: Shutdown,
) -> anyhow::Result<()> {
    let (config, metrics, tasks) = (live.now(), Metrics::new()?, TaskTracker::new());
    let sidecar = Sidecar::start(live, &metrics).await?;
    let (gate, begun) = (&sidecar.gate, shutdown.begun.clone());
    let servers = Arc::new(SharedServers::new(gate.clone(), tasks.clone())?);
    let port = Port::open(
        config.direct_listen.unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()),
        config.direct_tls.as_ref(),
    )?;
    let direct = port.url.clone();
    let _ = timeout(FIRST_CONTROLS, gate.controls.first_asked()).await;
    port.serve(servers.clone(), begun.clone(), tasks.clone());
    let awaited = Arc::new(move || begun.is_cancelled().then_some("shutting down"));
    let admin = admin.map(|address| start_admin(address, metrics.clone(), awaited)).transpose()?;
    tracing::info!(direct, admin, "ready");

    let reload = reloader.follow(&metrics, async |config: &Arc<Config>| {
        let put_in_force = sidecar.prepare(config)?;
        servers.reload(config)?;
        put_in_force();
        Ok(())
    });
    shutdown.begun.run_until_cancelled(async { tokio::join!(reload, gate.store_merged_rows()) }).await;
    tasks.close();
    shutdown.drain(tasks.wait()).await;
    servers.cancel_requests();
    let _ = timeout(LAST_ROWS, async {
        tasks.wait().await;
        gate.store_last_rows().await;
    })
    .await;
    Ok(())
}
