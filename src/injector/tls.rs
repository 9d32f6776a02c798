//! The webhook's port.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::{Injector, Live};
use crate::telemetry::InjectorMetrics;

const CONNECTIONS: usize = 512;
/// The longest that the API server waits for a webhook.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// For the handshake, and again for the head of the request.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

/// A certificate and its key, as their files now have them.
pub struct Certificate {
    files: [PathBuf; 2],
    contents: [Vec<u8>; 2],
    acceptor: TlsAcceptor,
}

impl Certificate {
    pub fn load(settings: &Injector) -> anyhow::Result<Self> {
        let files = [settings.cert_file.clone(), settings.key_file.clone()];
        let contents = read(&files)?;
        Ok(Self { acceptor: acceptor(&contents)?, files, contents })
    }

    /// Keeps the last good pair, since one file may be replaced before the other.
    fn current(&mut self) -> TlsAcceptor {
        if let Some(contents) = read(&self.files).ok().filter(|contents| *contents != self.contents) {
            match acceptor(&contents) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => tracing::warn!(cause = format!("{error:#}"), "keeping the old certificate"),
            }
            self.contents = contents;
        }
        self.acceptor.clone()
    }
}

fn read(files: &[PathBuf; 2]) -> anyhow::Result<[Vec<u8>; 2]> {
    let [chain, key] = files
        .each_ref()
        .map(|path| std::fs::read(path).with_context(|| format!("{} cannot be read", path.display())));
    Ok([chain?, key?])
}

fn acceptor([chain, key]: &[Vec<u8>; 2]) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().ok();
    // The parser's own error might quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(key).ok().context("keyFile holds no PEM key")?;
    #[expect(deprecated, reason = "ring is the one crypto library, as in the client")]
    let tls = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions()?.with_no_client_auth();
    let tls = tls.with_single_cert(chain.context("certFile is not PEM")?, key);
    Ok(Arc::new(tls.context("certFile and keyFile are not a pair")?).into())
}

/// Serves until `stop`. `connections` tracks the reviews that are under way.
pub async fn serve(
    listener: TcpListener,
    mut certificate: Certificate,
    config: Live,
    metrics: InjectorMetrics,
    stop: CancellationToken,
    connections: TaskTracker,
) {
    let room = Arc::new(Semaphore::new(CONNECTIONS));
    let next = async || (room.clone().acquire_owned().await, listener.accept().await);
    while let Some((place, accepted)) = stop.run_until_cancelled(next()).await {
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
            drop(place);
        });
    }
}

/// One review a connection: pods are made seldom, and so no idle connection holds a place or delays a stop.
async fn answer(
    socket: TcpStream,
    acceptor: TlsAcceptor,
    config: Live,
    metrics: InjectorMetrics,
) -> anyhow::Result<()> {
    socket.set_nodelay(true)?;
    let stream = TokioIo::new(timeout(GREETING_TIMEOUT, acceptor.accept(socket)).await??);
    let service =
        service_fn(|request| async { Ok::<_, Infallible>(super::handle(request, &config, &metrics).await) });
    let mut http = http1::Builder::new();
    http.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(GREETING_TIMEOUT);
    Ok(http.serve_connection(stream, service).await?)
}
