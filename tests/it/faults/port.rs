//! An HTTP server in the test's own process that can crash, and come back on the same port.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::harness::closed_port;

pub(super) trait Peer: Send + Sync + 'static {
    /// `None` resets the connection.
    fn respond(&self, head: Parts, body: Value) -> impl Future<Output = Option<Response>> + Send;
}

pub(super) struct Port {
    pub(super) url: String,
    /// Keeps the port ours while nothing listens.
    held: TcpSocket,
    serving: Option<(DropGuard, tokio::task::JoinHandle<()>)>,
}

impl Port {
    pub(super) fn serving(peer: Arc<impl Peer>) -> Self {
        let (held, number) = closed_port();
        let mut port = Self { url: format!("http://127.0.0.1:{number}"), held, serving: None };
        port.serve(peer);
        port
    }

    pub(super) fn serve(&mut self, peer: Arc<impl Peer>) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(self.held.local_addr().unwrap()).unwrap();
        let (listener, crash) = (socket.listen(1024).unwrap(), CancellationToken::new());
        let guard = crash.clone().drop_guard();
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Some(accepted) = crash.run_until_cancelled(listener.accept()).await {
                let ((stream, _), peer) = (accepted.unwrap(), peer.clone());
                stream.set_nodelay(true).unwrap();
                stream.set_zero_linger().unwrap();
                let service = hyper::service::service_fn(move |request| handle(peer.clone(), request));
                connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
                while connections.try_join_next().is_some() {}
            }
            connections.shutdown().await;
        };
        self.serving = Some((guard, tokio::spawn(accept)));
    }

    /// Resets every connection, and refuses new ones.
    pub(super) async fn crash(&mut self) {
        let (guard, task) = self.serving.take().unwrap();
        drop(guard);
        task.await.unwrap();
    }
}

async fn handle(
    peer: Arc<impl Peer>,
    request: http::Request<hyper::body::Incoming>,
) -> Result<Response, &'static str> {
    let (head, body) = request.into_parts();
    let body = to_bytes(Body::new(body), usize::MAX).await.map_err(|_| "the client is gone")?;
    peer.respond(head, serde_json::from_slice(&body).unwrap_or_default()).await.ok_or("reset")
}

pub(super) fn json_response(body: &Value) -> Response {
    ([("content-type", "application/json")], body.to_string()).into_response()
}
