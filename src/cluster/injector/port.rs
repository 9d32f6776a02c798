//! The webhook's port.

use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::Live;
use crate::net::tls::Certificate;
use crate::telemetry::InjectorMetrics;

const CONNECTIONS: usize = 512;
/// The longest that the API server waits for a webhook.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// For the handshake, and again for the head of the request.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves until `stop`. `connections` tracks the reviews that are under way.
pub async fn serve(
    listener: TcpListener,
    mut certificate: Certificate,
    config: Live,
    metrics: InjectorMetrics,
    stop: CancellationToken,
    connections: TaskTracker,
) {
    let slots = Arc::new(Semaphore::new(CONNECTIONS));
    let next = async || (slots.clone().acquire_owned().await, listener.accept().await);
    while let Some((permit, accepted)) = stop.run_until_cancelled(next()).await {
        let Ok((socket, _)) = accepted else {
            // Most likely out of descriptors.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let answered = timeout(
            CONNECTION_TIMEOUT,
            answer(socket, certificate.current(), config.clone(), metrics.clone()),
        );
        connections.spawn(async move {
            if let Ok(Err(error)) = answered.await {
                tracing::debug!(%error, "a connection to the webhook failed");
            }
            drop(permit);
        });
    }
}

/// One review a connection: pods are made seldom, and so no idle connection holds a slot or delays a stop.
async fn answer(
    socket: TcpStream,
    acceptor: TlsAcceptor,
    config: Live,
    metrics: InjectorMetrics,
) -> anyhow::Result<()> {
    socket.set_nodelay(true)?;
    let stream = TokioIo::new(timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await??);
    let service = service_fn(|request| async { Ok::<_, !>(super::handle(request, &config, &metrics).await) });
    let mut http = http1::Builder::new();
    http.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(HANDSHAKE_TIMEOUT);
    Ok(http.serve_connection(stream, service).await?)
}
