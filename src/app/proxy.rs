//! `sluice proxy`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use hyper::body::Incoming;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::reload::Reloader;
use super::shutdown::LAST_ROWS;
use super::sidecar::Sidecar;
use super::{Shutdown, bind, direct_port, start_admin};
use crate::config::{Config, DEFAULT_ADMIN_PORT, Source};
use crate::direct;
use crate::domain::{Mode, Name};
use crate::gate::Gate;
use crate::limits::queue;
use crate::net::{server, standard};
use crate::relay::front::{http, stdio};
use crate::relay::{Front, Relay};
use crate::telemetry::Metrics;
use crate::transport::lines;

const DEFAULT_ADMIN: ([u8; 4], u16) = ([127, 0, 0, 1], DEFAULT_ADMIN_PORT);
/// For the requests that are open when stdin ends. An agent that wants no results sends SIGTERM, or closes stdout.
const LAST_REQUESTS: Duration = Duration::from_mins(10);
/// For last responses to be written.
const LAST_RESPONSES: Duration = Duration::from_secs(2);
const FIRST_CONTROLS: Duration = Duration::from_millis(500);
const STDOUT_BUFFER: usize = 1 << 20;

pub async fn run(source: Source, front: Front, shutdown: Shutdown) -> anyhow::Result<()> {
    let only = source.flags.server.clone();
    let (reloader, live) = Reloader::load_for_proxy(source)?;
    let (config, metrics) = (live.now(), Metrics::new()?);
    let sidecar = Sidecar::start(&live, &metrics).await?;
    let gate = &sidecar.gate;
    let servers = chosen_servers(&config, gate, only.as_ref(), front)?;
    let listener = (front == Front::Http).then(|| bind("listen", config.listen)).transpose()?;
    let address = listener.as_ref().map(TcpListener::local_addr).transpose()?;
    let port = direct_port::Port::of_proxy(&config)?;
    let direct = port.as_ref().map(|port| port.url.clone());
    let plain = address.or(port.as_ref().and_then(direct_port::Port::plain_address));
    // With --stdio there may be no port yet that a child could use.
    let has_door = |name| config.servers.get(name).is_some_and(|server| server.direct.is_some());
    let for_children =
        (plain.is_none() && servers.iter().any(has_door)).then(direct_port::Port::on_loopback).transpose()?;
    let door = plain
        .or(for_children.as_ref().and_then(direct_port::Port::plain_address))
        .map(direct_port::reachable);
    let direct = direct.or(for_children.as_ref().map(|port| port.url.clone()));
    let relay = Arc::new(Relay::new(gate.clone(), &servers, front, door, &shutdown.begun)?);
    for port in port.into_iter().chain(for_children) {
        // Until the process ends, since a call that is draining may need it.
        port.serve(relay.clone(), CancellationToken::new(), TaskTracker::new());
    }
    // An override of a server's mode decides what the first `initialize` declares.
    let _ = timeout(FIRST_CONTROLS, gate.controls.first_asked()).await;

    let begun = shutdown.begun.clone();
    let awaited = Arc::new(move || begun.is_cancelled().then_some("shutting down"));
    let admin = config.admin.or((front == Front::Http).then(|| SocketAddr::from(DEFAULT_ADMIN)));
    let admin = admin.map(|address| start_admin(address, metrics.clone(), awaited)).transpose()?;
    let token = if config.listen_token.is_some() { "/<listenToken>" } else { "" };
    for server in servers.iter().filter_map(|name| config.servers.get(name)) {
        let (url, mode) = (
            address.map(|address| format!("http://{address}{token}/mcp/{}", server.name)),
            gate.mode(&server.name, &server.rules),
        );
        let hint =
            (mode == Mode::Off).then_some("to answer its sampling requests, set --sampling and --model");
        tracing::info!(server = %server.name, url, sampling = %mode, hint, "relaying");
    }
    tracing::info!(listen = address.map(|address| address.to_string()), direct, admin, "ready");

    let served = async {
        match listener {
            Some(listener) => serve_http(&relay, listener, &shutdown).await,
            None => serve_stdio(&relay, &shutdown).await?,
        }
        let _ = timeout(LAST_ROWS, gate.store_last_rows()).await;
        if let rows @ 1.. = gate.spool.backlog() {
            tracing::error!(rows, "stopping with audit rows that the keeper never got");
        }
        Ok(())
    };
    let reload = reloader.follow(&metrics, async |config: &Arc<Config>| {
        let put_in_force = sidecar.prepare(config)?;
        relay.reload(config, &chosen_servers(config, gate, only.as_ref(), front)?)?;
        put_in_force();
        Ok(())
    });
    tokio::select! {
        () = reload => Ok(()),
        served = served => served,
        () = relay.run_timers() => Ok(()),
        () = gate.store_merged_rows() => Ok(()),
    }
}

fn chosen_servers(
    config: &Config,
    gate: &Gate,
    only: Option<&Name>,
    front: Front,
) -> anyhow::Result<Vec<Name>> {
    ensure!(
        !config.servers.is_empty(),
        "no server is configured; give --upstream URL, a command after `--`, or a file with -c"
    );
    let all = config.servers_of(&gate.namespace, &gate.agent);
    ensure!(!all.is_empty(), "`agents` lists no server for {}/{}", gate.namespace, gate.agent);
    match only {
        Some(name) if all.contains(name) => Ok(vec![name.clone()]),
        Some(name) => bail!("this agent has no server named `{name}`; it has: {}", all.join(", ")),
        None if front == Front::Stdio && all.len() > 1 => {
            bail!("--stdio wraps one server; choose with --server among: {}", all.join(", "))
        }
        None => Ok(all),
    }
}

async fn serve_http(relay: &Arc<Relay>, listener: TcpListener, shutdown: &Shutdown) {
    let (stop, connections, handler) = (CancellationToken::new(), TaskTracker::new(), relay.clone());
    let service = move |request: hyper::Request<Incoming>, inbound| {
        let relay = handler.clone();
        async move {
            match direct::is_api_path(request.uri().path()) {
                true => Box::pin(direct::handle(&*relay, request, &inbound)).await,
                false => http::handle(&relay, request, &inbound).await,
            }
        }
    };
    tokio::spawn(server::serve(listener, service, stop.clone(), connections.clone()));
    shutdown.begun.cancelled().await;
    // Still listening, since an open call may need the agent's response to finish.
    shutdown.drain(relay.drain()).await;
    stop.cancel();
    connections.close();
    let _ = tokio::join!(relay.close(), timeout(LAST_RESPONSES, connections.wait()));
}

async fn serve_stdio(relay: &Relay, shutdown: &Shutdown) -> anyhow::Result<()> {
    let (stdout, to_write) = queue::channel(STDOUT_BUFFER);
    let writer = tokio::spawn(lines::write(standard::stdout()?, to_write));
    let signalled = async {
        shutdown.begun.cancelled().await;
        shutdown.drain(relay.drain()).await;
    };
    let mut served = tokio::select! {
        served = stdio::serve(relay, standard::stdin()?, stdout) => served.map(Some),
        () = signalled => Ok(None),
    };
    if let Some(open) = served.as_mut().ok().and_then(Option::take) {
        tokio::select! {
            _ = timeout(LAST_REQUESTS, open.finish()) => {}
            Ok(()) = standard::stdout_closed() => {}
            () = shutdown.begun.cancelled() => {}
        }
    }
    let _ = tokio::join!(relay.close(), timeout(LAST_RESPONSES, writer));
    served.map(drop)
}
