//! All the wiring: which parts run in which role, and how they start and stop.

pub mod check;
mod console;
mod direct_port;
mod direct_service;
mod embedded_keeper;
mod hooks;
mod kubernetes;
mod models;
mod operator;
pub mod proxy;
mod reload;
mod screen;
pub mod serve;
mod shared_keeper;
mod shutdown;
mod sidecar;
mod worker_check;

use std::net::SocketAddr;

use anyhow::Context;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use operator::Operator;
pub use shutdown::Shutdown;

use crate::net::server;
use crate::telemetry::Metrics;
use crate::telemetry::admin::{self, Awaited};

/// `key` is the setting that the address comes from.
fn bind(key: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // The default of 128 would make a burst of calls wait a second for a retransmission.
        socket.listen(4096)
    };
    listen().with_context(|| format!("cannot listen on {address}; choose another address for `{key}`"))
}

/// Serves until the process ends, so that it can be scraped while it drains. Returns its URL.
fn start_admin(address: SocketAddr, metrics: Metrics, awaited: Awaited) -> anyhow::Result<String> {
    let listener = bind("admin", address)?;
    let url = format!("http://{}", listener.local_addr()?);
    let router = admin::router(metrics, awaited);
    tokio::spawn(server::serve_router(listener, router, CancellationToken::new(), TaskTracker::new()));
    Ok(url)
}
