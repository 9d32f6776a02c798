//! The accept loop of every HTTP port.

use std::pin::pin;
use std::time::Duration;

use futures::future::{AbortHandle, Abortable};
use futures::{FutureExt, TryFutureExt};
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use super::inbound::{Inbound, MAX_BUFFER_BYTES};
use super::tls::Certificate;

/// The wait for a request's head. It also bounds an idle connection, so it is longer than clients
/// keep one.
const HEAD_TIMEOUT: Duration = Duration::from_mins(10);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves until `stop`, then lets each connection finish its response. `connections` tracks them.
/// `handle` should say whose the connection is as soon as it knows, or a flood may close it.
pub async fn serve<F, B>(
    listener: TcpListener,
    handle: impl Fn(Request<Incoming>, Inbound) -> F + Clone + Send + 'static,
    stop: CancellationToken,
    connections: TaskTracker,
) where
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<tower::BoxError>> + Send + 'static,
{
    serve_over(listener, || |socket| std::future::ready(Some(socket)), handle, stop, connections).await;
}

/// As `serve`, with TLS.
pub async fn serve_tls<F, B>(
    listener: TcpListener,
    mut certificate: Certificate,
    handle: impl Fn(Request<Incoming>, Inbound) -> F + Clone + Send + 'static,
    stop: CancellationToken,
    connections: TaskTracker,
) where
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<tower::BoxError>> + Send + 'static,
{
    let handshake = || {
        let acceptor = certificate.current();
        move |socket| async move { timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await.ok()?.ok() }
    };
    serve_over(listener, handshake, handle, stop, connections).await;
}

/// `handshake` gives each connection the step that makes a stream of its socket.
async fn serve_over<F, B, Open, Opening, Stream>(
    listener: TcpListener,
    mut handshake: impl FnMut() -> Open,
    handle: impl Fn(Request<Incoming>, Inbound) -> F + Clone + Send + 'static,
    stop: CancellationToken,
    connections: TaskTracker,
) where
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<tower::BoxError>> + Send + 'static,
    Open: FnOnce(TcpStream) -> Opening + Send + 'static,
    Opening: Future<Output = Option<Stream>> + Send + 'static,
    Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    // Finds a peer that vanished without closing its connection.
    let probes =
        TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let socket = match accepted {
            Ok((socket, _)) => socket,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                // Most likely out of descriptors, which trying again at once would not change.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        if let Err(error) =
            socket.set_nodelay(true).and_then(|()| SockRef::from(&socket).set_tcp_keepalive(&probes))
        {
            tracing::debug!(%error, "cannot set up a connection");
        }
        let (close, closed) = AbortHandle::new_pair();
        // A token of its own, so that connections do not share one lock on every poll.
        let served =
            serve_connection(socket, handshake(), Inbound::new(close), handle.clone(), stop.child_token());
        connections.spawn(Abortable::new(served, closed));
    }
}

/// As `serve`. Each request has its [`Inbound`] among its extensions.
pub async fn serve_router(
    listener: TcpListener,
    router: axum::Router,
    stop: CancellationToken,
    connections: TaskTracker,
) {
    let handle = move |mut request: Request<Incoming>, inbound| {
        request.extensions_mut().insert(inbound);
        router.clone().oneshot(request).unwrap_or_else(|never| match never {})
    };
    serve(listener, handle, stop, connections).await;
}

async fn serve_connection<F, B, Opening, Stream>(
    socket: TcpStream,
    open: impl FnOnce(TcpStream) -> Opening,
    inbound: Inbound,
    handle: impl Fn(Request<Incoming>, Inbound) -> F,
    stop: CancellationToken,
) where
    F: Future<Output = Response<B>>,
    B: Body<Error: Into<tower::BoxError>> + 'static,
    Opening: Future<Output = Option<Stream>>,
    Stream: AsyncRead + AsyncWrite + Unpin,
{
    // Until then it needs no buffer. A new socket counts as readable, so only a look at it tells.
    let has_spoken = stop.run_until_cancelled(timeout(HEAD_TIMEOUT, socket.peek(&mut [0]))).await;
    if !matches!(has_spoken, Some(Ok(Ok(1)))) {
        return;
    }
    inbound.note_first_bytes();
    let Some(stream) = open(socket).await else { return };
    let service = service_fn(move |request| handle(request, inbound.clone()).map(Ok::<_, !>));
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), service)
    );
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
