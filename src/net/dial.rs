//! Opens connections: TCP, a proxy's tunnel and TLS.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use http::header::USER_AGENT;
use http::{HeaderMap, HeaderValue, Uri};
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::time::timeout;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};
use url::{Host, Url};

use super::socket::Io;

pub(super) type Connector<Stream> = BoxCloneSyncService<Uri, Stream, BoxError>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For TCP, a proxy's tunnel and TLS together.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);

/// The `User-Agent` of a request that has none, since some firewalls refuse such a request.
pub(super) const PRODUCT: HeaderValue =
    HeaderValue::from_static(concat!("sluice/", env!("CARGO_PKG_VERSION")));

/// The certificates to trust: the system's, those of a PEM file, or both.
#[derive(Clone, Copy)]
pub(super) enum Roots<'a> {
    System,
    File(&'a Path),
    Both(&'a Path),
}

pub(super) fn connector(url: &Url, trusted: Roots<'_>) -> anyhow::Result<Connector<Box<dyn Io>>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(10)));
    tcp.set_keepalive_retries(Some(3));
    let tcp = match tunnel(url, &tcp, |name| std::env::var(name).ok())? {
        Some(tunnel) => Connector::new(tunnel.map_err(BoxError::from)),
        None => Connector::new(tcp.map_err(BoxError::from)),
    };
    // Loading the system's roots takes longer than all the rest of start-up.
    let roots = if url.scheme() == "https" { roots(trusted)? } else { RootCertStore::empty() };
    let tls = ClientConfig::builder_with_provider(super::tls::crypto());
    let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
    Ok(Connector::new(connector.map_future(|connecting| async {
        Ok(match timeout(HANDSHAKE_TIMEOUT, connecting).await.map_err(|_| "connecting timed out")?? {
            MaybeHttpsStream::Http(plain) => Box::new(plain) as Box<dyn Io>,
            MaybeHttpsStream::Https(secure) => Box::new(secure),
        })
    })))
}

/// The way through `HTTPS_PROXY`, if `url` takes it. A setting that cannot be used is an error, since
/// going round the proxy in silence is what its owner least wants.
fn tunnel(
    url: &Url,
    tcp: &HttpConnector,
    environment: impl Fn(&str) -> Option<String>,
) -> anyhow::Result<Option<Tunnel<HttpConnector>>> {
    const UNUSABLE: &str = "HTTPS_PROXY is not a URL such as http://proxy:3128";
    if url.scheme() != "https" || url.host().is_some_and(is_loopback) {
        return Ok(None);
    }
    let setting =
        |name: &str| environment(name).or_else(|| environment(&name.to_lowercase())).unwrap_or_default();
    let proxies = Matcher::builder().https(setting("HTTPS_PROXY")).no(setting("NO_PROXY"));
    let Some(proxy) = proxies.build_strict().ok().context(UNUSABLE)?.intercept(&url.as_str().parse()?) else {
        return Ok(None);
    };
    ensure!(proxy.uri().scheme_str() == Some("http"), UNUSABLE);
    let tunnel = Tunnel::new(proxy.uri().clone(), tcp.clone())
        .with_headers(HeaderMap::from_iter([(USER_AGENT, PRODUCT)]));
    Ok(Some(match proxy.basic_auth() {
        Some(credentials) => tunnel.with_auth(credentials.clone()),
        None => tunnel,
    }))
}

pub fn is_loopback(host: Host<&str>) -> bool {
    match host {
        Host::Domain(name) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.to_canonical().is_loopback(),
    }
}

fn roots(trusted: Roots<'_>) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    if let Roots::File(path) | Roots::Both(path) = trusted {
        let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .with_context(|| format!("caFile {} cannot be read", path.display()))?;
        roots.add_parsable_certificates(certificates);
    }
    if let Roots::System | Roots::Both(_) = trusted {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    ensure!(
        !roots.is_empty(),
        "no CA certificate was found; install the system's, or set caFile to a PEM file"
    );
    Ok(roots)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_proxied(url: &str, proxy: &str) -> anyhow::Result<bool> {
        let environment = |name: &str| match name {
            "https_proxy" => Some(proxy.into()),
            "NO_PROXY" => Some(".inside.invalid, 192.0.2.0/24".into()),
            _ => None,
        };
        Ok(tunnel(&url.parse()?, &HttpConnector::new(), environment)?.is_some())
    }

    #[test]
    fn only_https_that_is_neither_loopback_nor_exempt_is_proxied() {
        assert!(is_proxied("https://outside.invalid", "proxy.invalid:3128").unwrap());
        assert!(!is_proxied("https://outside.invalid", "").unwrap());
        for url in [
            "http://outside.invalid",
            "https://a.inside.invalid",
            "https://192.0.2.7",
            "https://localhost",
            "https://127.0.0.2",
            "https://[::1]",
        ] {
            assert!(!is_proxied(url, "proxy.invalid:3128").unwrap(), "{url}");
        }
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_an_error_that_does_not_quote_it() {
        for proxy in ["socks5://dana:secret@proxy.invalid", "http://dana:secret@ proxy"] {
            let error = format!("{:#}", is_proxied("https://outside.invalid", proxy).unwrap_err());
            assert!(error.starts_with("HTTPS_PROXY") && !error.contains("secret"), "{error}");
        }
    }
}
