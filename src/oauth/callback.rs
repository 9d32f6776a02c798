//! The port on this machine to which the browser brings the authorization server's answer.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{Method, StatusCode, Uri};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::{Host, Url, form_urlencoded};

use super::discovery::Metadata;
use super::text;
use crate::net::server::serve_router;

const LOGIN_TIMEOUT: Duration = Duration::from_mins(10);
/// For the page to reach the browser.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

type Parameters = HashMap<String, String>;

pub(super) struct Callback {
    listener: TcpListener,
    pub(super) uri: String,
}

impl Callback {
    pub(super) async fn bind(registered: Option<String>) -> anyhow::Result<Self> {
        let Some(uri) = registered else {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            return Ok(Self { uri: format!("http://{}/callback", listener.local_addr()?), listener });
        };
        let url = Url::parse(&uri)?;
        let address: IpAddr = match url.host() {
            Some(Host::Ipv6(address)) => address.into(),
            _ => Ipv4Addr::LOCALHOST.into(),
        };
        let listener = TcpListener::bind((address, url.port().unwrap_or_default())).await;
        Ok(Self {
            listener: listener.with_context(|| format!("cannot listen at `oauth.redirectUri`, {uri}"))?,
            uri,
        })
    }

    /// Waits for the answer that has `state`. Any page can send the browser here, so no other request ends the wait.
    pub(super) async fn code(self, state: String, metadata: &Metadata) -> anyhow::Result<String> {
        let (path, (sender, mut answers)) = (Url::parse(&self.uri)?.path().to_owned(), mpsc::channel(1));
        let handle = async move |method: Method, uri: Uri| {
            let is_ours = |answer: &Parameters| {
                answer.get("state").is_some_and(|given| given.as_bytes().ct_eq(state.as_bytes()).into())
            };
            let answer = parameters(&uri)
                .filter(|answer| method == Method::GET && uri.path() == path && is_ours(answer));
            let (status, page) = match answer.map(|answer| sender.try_send(answer)) {
                Some(_) => {
                    (StatusCode::OK, "You can close this page. The terminal says how the login ended.\n")
                }
                None => (StatusCode::BAD_REQUEST, "This is not the login that Sluice is waiting for.\n"),
            };
            let headers = [
                (CONTENT_TYPE, "text/plain"),
                (X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (CACHE_CONTROL, "no-store"),
            ];
            (status, headers, page)
        };
        let (stop, connections) = (CancellationToken::new(), TaskTracker::new());
        tokio::spawn(serve_router(
            self.listener,
            axum::Router::new().fallback(handle),
            stop.clone(),
            connections.clone(),
        ));
        let answer = timeout(LOGIN_TIMEOUT, answers.recv()).await.ok().flatten();
        stop.cancel();
        connections.close();
        let _ = timeout(CLOSE_TIMEOUT, connections.wait()).await;
        let minutes = LOGIN_TIMEOUT.as_secs() / 60;
        code_in(
            answer.with_context(|| format!("the browser did not come back in {minutes} minutes"))?,
            metadata,
        )
    }
}

/// `None` if one is there twice.
fn parameters(uri: &Uri) -> Option<Parameters> {
    let pairs = form_urlencoded::parse(uri.query()?.as_bytes());
    let parameters: Parameters = pairs.into_owned().collect();
    (parameters.len() == pairs.count()).then_some(parameters)
}

/// The issuer is checked first (RFC 9207), since not even an error from another one may be shown.
fn code_in(mut answer: Parameters, metadata: &Metadata) -> anyhow::Result<String> {
    match answer.get("iss") {
        Some(issuer) => ensure!(
            *issuer == metadata.issuer,
            "the browser's answer is from {}, not from {}",
            text::quoted(issuer),
            text::quoted(&metadata.issuer)
        ),
        None => ensure!(
            metadata.authorization_response_iss_parameter_supported != Some(true),
            "the browser's answer names no issuer, though the authorization server says that it will"
        ),
    }
    if let Some(code) = answer.get("error") {
        let description = answer.get("error_description").map(String::as_str);
        bail!("the authorization server answered {}", text::error(code, description, &[]));
    }
    answer.remove("code").filter(|code| !code.is_empty()).context("the browser's answer has no code")
}
