//! A server on Streamable HTTP. The session is in the headers, so one of these serves them all.

use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use tokio::time::timeout;
use url::{Position, Url};

use super::remote_reply::Expected;
use super::{Body, Fault, Reply, Upstream, let_others_read, remote_reply};
use crate::config;
use crate::limits::{Account, Accounts};
use crate::mcp::headers::LAST_EVENT_ID;
use crate::mcp::{Frame, Kind, Method};
use crate::net::body::root_cause;
use crate::net::client::{self, Client, ResponseBody};
use crate::net::token_file::TokenFile;
use crate::oauth::{Authorizer, Challenge};

const MAX_REDIRECTS: usize = 3;

pub struct Remote {
    client: Client,
    url: Url,
    uri: Uri,
    headers: HeaderMap,
    token: Option<TokenFile>,
    oauth: Option<Authorizer>,
    limit: usize,
    memory: Account,
}

impl Remote {
    pub fn new(config: &config::Remote, limit: usize, accounts: &Accounts) -> anyhow::Result<Self> {
        let url = config.url.resolve_url().context("url")?;
        let token = config.token_file.clone().map(TokenFile::new);
        token.as_ref().map(bearer).transpose().map_err(anyhow::Error::msg)?;
        Ok(Self {
            client: client::for_server(&url, config.ca_file.as_deref(), accounts.clone())?,
            uri: url[Position::BeforePath..].parse().context("url")?,
            headers: config::resolve_headers(&config.headers)?,
            url,
            token,
            oauth: None,
            limit,
            memory: accounts.memory.clone(),
        })
    }

    pub fn with_oauth(self, oauth: Option<Authorizer>) -> Self {
        Self { oauth, ..self }
    }

    fn headers(&self, of_agent: &HeaderMap) -> Result<HeaderMap, Fault> {
        let mut headers = HeaderMap::with_capacity(of_agent.len() + self.headers.len() + 5);
        for (name, value) in of_agent.iter().filter(|(name, _)| is_passed_on(name)) {
            headers.append(name, value.clone());
        }
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }
        if let Some(token) = &self.token {
            headers.insert(header::AUTHORIZATION, bearer(token).map_err(Fault::Unreachable)?);
        }
        // Sluice cannot look into a compressed body.
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        Ok(headers)
    }

    /// A request that the server refuses for its token has not run, so it is sent again with a better one.
    async fn request(
        &self,
        method: http::Method,
        of_agent: &HeaderMap,
        extra: Option<(HeaderName, HeaderValue)>,
        body: &Bytes,
    ) -> Result<Response<ResponseBody>, Fault> {
        let_others_read().await;
        let oauth = self.oauth.as_ref().filter(|oauth| oauth.applies_to(of_agent));
        // OAuth's futures are boxed, so that a call to a server without it does not carry their size.
        let mut token = match oauth.filter(|oauth| oauth.has_credentials()) {
            Some(oauth) => Box::pin(oauth.token()).await.map_err(Fault::Unsupported)?,
            None => None,
        };
        loop {
            let authorization = token.as_ref().map(|token| &token.header);
            let response = self.follow_redirects(&method, of_agent, &extra, authorization, body).await?;
            let Some(oauth) = oauth else { return Ok(response) };
            let Some(challenge) = Challenge::of(response.status(), response.headers()) else {
                return Ok(response);
            };
            match Box::pin(oauth.replace(token, challenge)).await {
                Ok(better) => token = Some(better),
                Err(advice) if method == http::Method::POST => return Err(Fault::Unsupported(advice)),
                Err(_) => return Ok(response),
            }
        }
    }

    /// Only within the origin. A redirect that left it would carry the credentials away, and one that was
    /// handed to the agent would lead round Sluice.
    async fn follow_redirects(
        &self,
        method: &http::Method,
        of_agent: &HeaderMap,
        extra: &Option<(HeaderName, HeaderValue)>,
        authorization: Option<&HeaderValue>,
        body: &Bytes,
    ) -> Result<Response<ResponseBody>, Fault> {
        let mut moved: Option<(Url, Uri)> = None;
        for _ in 0..=MAX_REDIRECTS {
            let (url, uri) = moved.as_ref().map_or((&self.url, &self.uri), |(url, uri)| (url, uri));
            let mut request = Request::new(Full::new(body.clone()));
            (*request.method_mut(), *request.uri_mut()) = (method.clone(), uri.clone());
            *request.headers_mut() = self.headers(of_agent)?;
            extra.clone().map(|(name, value)| request.headers_mut().insert(name, value));
            authorization.map(|token| request.headers_mut().insert(header::AUTHORIZATION, token.clone()));
            let response = self.client.request(request).await.map_err(|error| match error.is_connect() {
                true => Fault::Unreachable(root_cause(&error)),
                false => Fault::Broken(root_cause(&error)),
            })?;
            let status = response.status();
            if !status.is_redirection() {
                return Ok(response);
            }
            // Any other redirect may come after the request was carried out, so only a GET can follow it.
            if method != http::Method::GET && !matches!(status.as_u16(), 301 | 307 | 308) {
                let advice =
                    "the request may have run, so it is not sent again; set its url to the final address";
                return Err(Fault::Unsupported(format!("answered HTTP {status}: {advice}")));
            }
            let location =
                response.headers().get(header::LOCATION).and_then(|location| location.to_str().ok());
            let target = location.and_then(|location| url.join(location).ok());
            let target = target.filter(|target| target.origin() == self.url.origin());
            let target = target.and_then(|url| url.as_str().parse().ok().map(|uri| (url, uri)));
            let elsewhere =
                || Fault::Unsupported("redirects to another origin; set its url to the final address".into());
            moved = Some(target.ok_or_else(elsewhere)?);
        }
        Err(Fault::Unsupported(format!("redirects more than {MAX_REDIRECTS} times")))
    }

    /// The test that the specification gives for the transport of 2024-11-05.
    async fn speaks_old_sse(&self, headers: &HeaderMap) -> bool {
        let first_event = async {
            let mut response = self.request(http::Method::GET, headers, None, &Bytes::new()).await.ok()?;
            response.body_mut().frame().await?.ok()?.into_data().ok()
        };
        let first_event =
            timeout(Duration::from_secs(2), first_event).await.ok().flatten().unwrap_or_default();
        String::from_utf8_lossy(&first_event).lines().any(|line| line.replace(' ', "") == "event:endpoint")
    }
}

#[async_trait]
impl Upstream for Remote {
    async fn send(&self, frame: &Frame, headers: &HeaderMap) -> Result<Reply, Fault> {
        let json = (header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let response = self.request(http::Method::POST, headers, Some(json), frame.bytes()).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            // A token of the agent's own is the agent's to renew, so it must see that 401.
            let configured = self.token.is_some() || self.headers.contains_key(header::AUTHORIZATION);
            if configured || !headers.contains_key(header::AUTHORIZATION) {
                return Err(Fault::Unsupported(unauthorized(configured)));
            }
        }
        let expected = if frame.kind() == Kind::Request { Expected::Response } else { Expected::Explanation };
        let reply = remote_reply::read(response, expected, self.limit, &self.memory).await?;
        let not_here =
            matches!(reply.head.status.as_u16(), 400 | 404 | 405) && matches!(reply.body, Body::Rejected(_));
        if not_here && frame.method() == Method::Initialize && Box::pin(self.speaks_old_sse(headers)).await {
            let advice = "speaks only the old HTTP+SSE transport; use its Streamable HTTP URL (often /mcp), or run it over stdio";
            return Err(Fault::Unsupported(advice.into()));
        }
        Ok(reply)
    }

    async fn listen(&self, headers: &HeaderMap, after: Option<&HeaderValue>) -> Result<Reply, Fault> {
        let after = after.map(|id| (LAST_EVENT_ID, id.clone()));
        let response = self.request(http::Method::GET, headers, after, &Bytes::new()).await?;
        remote_reply::read(response, Expected::Explanation, self.limit, &self.memory).await
    }

    async fn close(&self, headers: &HeaderMap) -> Result<Reply, Fault> {
        let response = self.request(http::Method::DELETE, headers, None, &Bytes::new()).await?;
        remote_reply::read(response, Expected::Explanation, self.limit, &self.memory).await
    }
}

fn unauthorized(configured: bool) -> String {
    let cause = if configured { "rejected the configured credentials" } else { "wants credentials" };
    format!("{cause} (HTTP 401); get a token beforehand, and set it in the server's `headers` or `tokenFile`")
}

/// Sluice checks Host and Origin itself, and a server would reject the agent's as foreign.
fn is_passed_on(name: &HeaderName) -> bool {
    !remote_reply::is_hop_by_hop(name)
        && !matches!(name.as_str(), "host" | "origin" | "expect" | "last-event-id")
}

fn bearer(token: &TokenFile) -> Result<HeaderValue, String> {
    token
        .header()
        .map_err(|error| format!("its tokenFile {} cannot be used: {error}", token.path().display()))
}
