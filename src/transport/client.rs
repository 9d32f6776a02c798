//! The HTTP client, for MCP servers and providers alike.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use url::Url;

pub type Client = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Node and uvicorn close a connection that is idle for 5 s. A request that crossed that close would
/// fail, and could not safely be sent again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// A client for `url`, which trusts `ca_file` or else the system's roots.
pub fn for_url(url: &Url, ca_file: Option<&Path>) -> anyhow::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(10)));
    tcp.set_keepalive_retries(Some(3));
    // Loading the system's roots takes longer than all the rest of start-up.
    let roots = if url.scheme() == "https" { roots(ca_file)? } else { RootCertStore::empty() };
    #[expect(
        deprecated,
        reason = "async-nats uses ring, and one crypto library is enough to build and audit"
    )]
    let tls = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
    let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    Ok(builder.pool_idle_timeout(IDLE_TIMEOUT).pool_timer(TokioTimer::new()).build(connector))
}

fn roots(ca_file: Option<&Path>) -> anyhow::Result<RootCertStore> {
    let certificates = match ca_file {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .with_context(|| format!("caFile {} cannot be read", path.display()))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    ensure!(
        !roots.is_empty(),
        "no CA certificate was found; install the system's, or set caFile to a PEM file"
    );
    Ok(roots)
}

pub enum BodyFault {
    TooLarge,
    Broken(String),
}

/// A whole body of at most `limit` bytes. One that says it is larger is refused unread.
pub async fn read_body(body: Incoming, limit: usize) -> Result<Bytes, BodyFault> {
    if body.size_hint().lower() > limit as u64 {
        return Err(BodyFault::TooLarge);
    }
    match Limited::new(body, limit).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(BodyFault::TooLarge),
        Err(error) => Err(BodyFault::Broken(root_cause(&*error))),
    }
}

/// The innermost error says what happened, such as "Connection refused", and holds no URL.
pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
