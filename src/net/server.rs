//! The accept loop of every HTTP port.

use std::time::Duration;

use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::Service;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The wait for a request's head. It also bounds an idle connection, so it is longer than clients
/// keep one.
const HEAD_TIMEOUT: Duration = Duration::from_mins(10);

/// Serves until `stop`, then lets each connection finish its response. `connections` tracks them.
pub async fn serve<S, B>(listener: TcpListener, service: S, stop: CancellationToken, connections: TaskTracker)
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = !, Future: Send> + Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<tower::BoxError>> + Send + 'static,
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
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .serve_connection(TokioIo::new(socket), service.clone());
        // A token of its own, so that connections do not share one lock on every poll.
        let stop = stop.child_token();
        connections.spawn(async move {
            tokio::pin!(connection);
            if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        });
    }
}
