//! The HTTP client for one origin, of an MCP server or a provider alike. It keeps idle connections.

use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, Once, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::{HOST, USER_AGENT};
use http::{HeaderValue, Response, Uri};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, ServiceExt};
use url::{Position, Url};

use super::connection::{Connection, Outgoing};
use super::dial::{self, Connector, PRODUCT, Roots};
use super::socket::{Io, Socket};
use crate::limits::Accounts;

/// Node and uvicorn close a connection that is idle for 5 s. A request that crossed that close would
/// fail, and could not safely be sent again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// Each may hold a thread while a name is looked up, and the store needs those threads too.
const MAX_CONNECTING: usize = 128;
const CONNECTING_QUEUE_TIMEOUT: Duration = Duration::from_secs(20);
/// Of a connection, without its read buffer.
const PLAIN_BYTES: usize = 4 << 10;
const TLS_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub struct Client(Arc<Origin>);

struct Origin {
    uri: Uri,
    host: HeaderValue,
    connector: Connector<Box<dyn Io>>,
    connecting: Semaphore,
    accounts: Accounts,
    /// With the time at which each came back, the latest last.
    idle: Mutex<Vec<(Instant, Box<Connection>)>>,
    sweeper: Once,
}

#[derive(Debug, thiserror::Error)]
pub enum Failed {
    #[error("cannot connect")]
    Connect(#[source] BoxError),
    #[error("the request may have arrived")]
    Request(#[source] hyper::Error),
}

impl Failed {
    pub fn is_connect(&self) -> bool {
        matches!(self, Self::Connect(_))
    }
}

/// A client for the origin of `url`, which trusts `ca_file` or else the system's roots.
pub fn for_url(url: &Url, ca_file: Option<&Path>) -> anyhow::Result<Client> {
    for_server(url, ca_file, Accounts::unlimited())
}

/// As `for_url`, with its connections counted against `accounts`.
pub fn for_server(url: &Url, ca_file: Option<&Path>, accounts: Accounts) -> anyhow::Result<Client> {
    new(url, ca_file.map_or(Roots::System, Roots::File), accounts)
}

/// A client that trusts the system's roots and `ca_file` too.
pub fn with_extra_roots(url: &Url, ca_file: Option<&Path>) -> anyhow::Result<Client> {
    new(url, ca_file.map_or(Roots::System, Roots::Both), Accounts::unlimited())
}

fn new(url: &Url, roots: Roots<'_>, accounts: Accounts) -> anyhow::Result<Client> {
    Ok(Client(Arc::new(Origin {
        uri: url.as_str().parse()?,
        host: url[Position::BeforeHost..Position::AfterPort].parse()?,
        connector: dial::connector(url, roots)?,
        connecting: Semaphore::new(MAX_CONNECTING),
        accounts,
        idle: Mutex::default(),
        sweeper: Once::new(),
    })))
}

impl Client {
    /// Of the request's URI, only the path and the query count. It is never sent twice.
    pub async fn request(&self, mut request: Outgoing) -> Result<Response<ResponseBody>, Failed> {
        request.headers_mut().entry(HOST).or_insert_with(|| self.0.host.clone());
        request.headers_mut().entry(USER_AGENT).or_insert(PRODUCT);
        if request.uri().host().is_some() {
            *request.uri_mut() = request.uri().path_and_query().cloned().map_or_default(Uri::from);
        }
        loop {
            let (mut connection, was_idle) = match self.take_idle() {
                Some(connection) => (connection, true),
                None => (Box::pin(self.connect()).await.map_err(Failed::Connect)?, false),
            };
            match connection.send(request).await {
                Ok(response) => {
                    let lease = Lease { connection: Some(connection), client: self.clone() };
                    return Ok(response.map(|incoming| ResponseBody { incoming, lease }));
                }
                // The server closed it while it was idle.
                Err(mut error) => match error.take_message().filter(|_| was_idle) {
                    Some(unsent) => request = unsent,
                    None => return Err(Failed::Request(error.into_error())),
                },
            }
        }
    }

    fn take_idle(&self) -> Option<Box<Connection>> {
        let (since, connection) = self.0.idle.lock().pop()?;
        (since.elapsed() < IDLE_TIMEOUT).then_some(connection)
    }

    async fn connect(&self) -> Result<Box<Connection>, BoxError> {
        let origin = &self.0;
        origin.sweeper.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(origin)))));
        let bytes = if origin.uri.scheme_str() == Some("https") { TLS_BYTES } else { PLAIN_BYTES };
        let permits = origin.accounts.try_take(bytes, 1)?;
        let queued = timeout(CONNECTING_QUEUE_TIMEOUT, origin.connecting.acquire()).await;
        let _connecting = queued.map_err(|_| "connecting timed out")??;
        let io = origin.connector.clone().oneshot(origin.uri.clone()).await?;
        Ok(Connection::over(Socket::new(io, permits)).await?)
    }
}

impl tower::Service<Outgoing> for Client {
    type Response = Response<ResponseBody>;
    type Error = Failed;
    type Future = BoxFuture<'static, Result<Self::Response, Failed>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failed>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Outgoing) -> Self::Future {
        let client = self.clone();
        Box::pin(async move { client.request(request).await })
    }
}

async fn sweep(origin: Weak<Origin>) {
    loop {
        sleep(IDLE_TIMEOUT / 4).await;
        let Some(origin) = origin.upgrade() else { return };
        origin.idle.lock().retain(|(since, _)| since.elapsed() < IDLE_TIMEOUT);
    }
}

/// Dropping it before its end closes the connection.
pub struct ResponseBody {
    /// First, so that the connection knows that it is gone by the time the lease ends.
    incoming: Incoming,
    lease: Lease,
}

struct Lease {
    connection: Option<Box<Connection>>,
    client: Client,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take_if(|connection| connection.rest()) {
            self.client.0.idle.lock().push((Instant::now(), connection));
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { incoming, lease } = self.get_mut();
        let Some(connection) = &mut lease.connection else { return Poll::Ready(None) };
        connection.poll_for(context, |quiet| Pin::new(&mut *incoming).poll_frame(quiet))
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}
