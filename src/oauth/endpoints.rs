//! Requests to the addresses that a server's documents name, which are not to be trusted.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::Full;
use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use url::{Host, Url};

use super::text::quoted;
use crate::limits::Account;
use crate::net::body::{BodyFault, read_body, root_cause};
use crate::net::client::{self, ResponseBody};
use crate::net::is_loopback;

/// For one request, from connecting to the end of its response.
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_BODY_BYTES: usize = 256 << 10;

pub(super) struct Endpoints {
    pub(super) server: Url,
    /// The settings' own, which the user has chosen.
    pub(super) issuer: Option<String>,
    /// These go to the server's origin alone.
    pub(super) headers: HeaderMap,
    pub(super) ca_file: Option<PathBuf>,
}

impl Endpoints {
    /// An address that may be dialled, or shown to the browser.
    ///
    /// A name that resolves to a private address needs no rule: nothing is sent until the host has shown a
    /// certificate for that name.
    pub(super) fn check(&self, what: &str, text: &str) -> anyhow::Result<Url> {
        let refused = |why: &str| anyhow!("{what} {} {why}", quoted(text));
        let url = Url::parse(text).map_err(|_| refused("is not a URL"))?;
        if !is_secure(&url) {
            return Err(refused("is not an HTTPS URL"));
        }
        if !url.username().is_empty() || url.password().is_some() || url.fragment().is_some() {
            return Err(refused("has a user, a password or a fragment"));
        }
        let issuer = self.issuer.as_ref().and_then(|issuer| issuer.parse().ok());
        let is_chosen = [Some(&self.server), issuer.as_ref()]
            .into_iter()
            .flatten()
            .any(|chosen| chosen.host() == url.host() || (is_local(chosen) && is_local(&url)));
        let is_public_name = matches!(url.host(), Some(Host::Domain(_))) && !is_local(&url);
        if !is_chosen && !is_public_name {
            return Err(refused("is on this machine or at a bare IP address, and the server is not"));
        }
        Ok(url)
    }

    /// Sends `request` to `url`, whatever its own URI. It follows no redirect.
    pub(super) async fn send(&self, url: &Url, request: Request<Vec<u8>>) -> anyhow::Result<Response<Bytes>> {
        in_time(url, async {
            let (head, body) = self.open(url, request).await?.into_parts();
            match read_body(body, MAX_BODY_BYTES, &Account::unlimited()).await {
                Ok(body) => Ok(Response::from_parts(head, body)),
                Err(BodyFault::Broken(cause)) => bail!("broke off: {cause}"),
                Err(BodyFault::TooLarge | BodyFault::NoMemory) => {
                    bail!("sent more than {} KiB", MAX_BODY_BYTES >> 10)
                }
            }
        })
        .await
    }

    /// As `send`, without waiting for a body, which may be a stream.
    pub(super) async fn head_of(&self, url: &Url, request: Request<Vec<u8>>) -> anyhow::Result<Response<()>> {
        in_time(url, async { Ok(self.open(url, request).await?.map(drop)) }).await
    }

    async fn open(&self, url: &Url, mut request: Request<Vec<u8>>) -> anyhow::Result<Response<ResponseBody>> {
        let is_server = url.origin() == self.server.origin();
        ensure!(is_server || is_secure(url), "is not on HTTPS");
        *request.uri_mut() = url.as_str().parse().context("has a URL that cannot be used")?;
        request.headers_mut().entry(ACCEPT).or_insert(HeaderValue::from_static("application/json"));
        for (name, value) in self.headers.iter().filter(|_| is_server) {
            request.headers_mut().entry(name).or_insert_with(|| value.clone());
        }
        // A private CA may serve the authorization server too, or that may be a public one.
        let connect = if is_server { client::for_url } else { client::with_extra_roots };
        let (url, ca_file) = (url.clone(), self.ca_file.clone());
        // Loading the system's roots would hold up the proxy's one thread.
        let client = spawn_blocking(move || connect(&url, ca_file.as_deref())).await??;
        let response = client.request(request.map(Full::from)).await;
        response.map_err(|error| anyhow!("cannot be reached: {}", root_cause(&error)))
    }
}

pub(super) fn post(body: &Value) -> Request<Vec<u8>> {
    let mut request = Request::new(body.to_string().into_bytes());
    *request.method_mut() = http::Method::POST;
    request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    request
}

pub(super) fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_local(url))
}

fn is_local(url: &Url) -> bool {
    url.host().is_some_and(is_loopback)
}

/// The error names only the origin, since the rest of a URL may hold a key.
async fn in_time<T>(url: &Url, exchange: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let outcome =
        timeout(TIMEOUT, exchange).await.map_err(|_| anyhow!("did not answer in {TIMEOUT:?}")).flatten();
    outcome.map_err(|error| anyhow!("{} {error:#}", url.origin().ascii_serialization()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(server: &str, issuer: Option<&str>, url: &str) -> bool {
        let (server, issuer) = (server.parse().unwrap(), issuer.map(String::from));
        Endpoints { server, issuer, headers: HeaderMap::new(), ca_file: None }.check("it", url).is_ok()
    }

    #[test]
    fn a_remote_server_cannot_name_this_machine_or_a_bare_address() {
        assert!(allows("https://mcp.invalid", None, "https://login.invalid/token"));
        for url in [
            "http://login.invalid",
            "http://127.0.0.1:1",
            "https://localhost",
            "https://a.localhost.",
            "https://2130706433",
            "https://[::ffff:127.0.0.1]",
            "https://0.0.0.0",
            "https://192.0.2.1",
            "https://dana@login.invalid",
            "/token",
        ] {
            assert!(!allows("https://mcp.invalid", None, url), "{url}");
        }
    }

    #[test]
    fn the_hosts_that_the_user_chose_are_allowed_but_plain_http_only_on_loopback() {
        assert!(allows("https://192.0.2.1/mcp", None, "https://192.0.2.1:8443"));
        assert!(allows("https://mcp.invalid", Some("http://localhost:1"), "http://127.0.0.1:1/token"));
        assert!(!allows("http://mcp.invalid", Some("http://login.invalid"), "http://login.invalid"));
    }
}
