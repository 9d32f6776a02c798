//! Approvers and reviewers that are HTTP endpoints. Each gets a job in a POST, and replies with a decision.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri};
use http_body_util::Full;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tower::service_fn;

use crate::config::{Config, Hook, resolve_headers};
use crate::domain::Name;
use crate::limits::{Accounts, KeyedSemaphore};
use crate::mcp::{meta, replace_lone_surrogates};
use crate::net::body::{BodyFault, read_body};
use crate::net::client::{self, Client};
use crate::protocol::{Decision, Offer, Undelivered, Workers};
use crate::telemetry::{Metrics, spans};

/// Requests under way to one hook, and those among them of one server. More wait, until their deadline.
const MAX_AT_ONCE: usize = 256;
const MAX_OF_ONE_SERVER: u32 = 64;
/// An edit of the largest prompt fits.
const MAX_REPLY_BYTES: usize = 8 << 20;

struct Endpoint {
    client: Client,
    uri: Uri,
    headers: HeaderMap,
    slots: Semaphore,
    slots_by_server: KeyedSemaphore<Name>,
}

/// A service for each hook of the file.
pub fn services(config: &Config, metrics: &Metrics) -> anyhow::Result<HashMap<Name, Workers<Decision>>> {
    let service = |(name, hook): (&Name, &Hook)| {
        let endpoint = Arc::new(Endpoint::new(hook).with_context(|| format!("hooks.{name}"))?);
        let service = Workers::new(service_fn(move |offer| endpoint.clone().decide(offer)));
        Ok((name.clone(), metrics.worker(name, spans::approver(name, service))))
    };
    config.hooks.iter().map(service).collect()
}

impl Endpoint {
    fn new(hook: &Hook) -> anyhow::Result<Self> {
        let (url, mut headers) = (hook.url.resolve_url()?, resolve_headers(&hook.headers)?);
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        Ok(Self {
            client: client::for_url(&url, hook.ca_file.as_deref())?,
            uri: url.as_str().parse()?,
            headers,
            slots: Semaphore::new(MAX_AT_ONCE),
            slots_by_server: KeyedSemaphore::new(MAX_OF_ONE_SERVER),
        })
    }

    /// It is asked once. No error quotes its reply, which may quote the prompt.
    async fn decide(self: Arc<Self>, mut offer: Offer) -> Result<Decision, Undelivered> {
        let failed = |cause: &str| Undelivered::HookFailed(cause.into());
        let _of_server = self.slots_by_server.acquire(offer.job.who.server.clone(), 1).await;
        let _slot = self.slots.acquire().await;
        offer.job.timeout_ms = offer.deadline.saturating_duration_since(Instant::now()).as_millis() as u64;
        let mut request = Request::new(Full::from(serde_json::to_vec(&offer.job).unwrap_or_default()));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (http::Method::POST, self.uri.clone(), self.headers.clone());
        if let Some(traceparent) = offer.traceparent.and_then(|text| text.parse().ok()) {
            request.headers_mut().insert(meta::TRACEPARENT, traceparent);
        }
        offer.taken.set();
        let response = self.client.request(request).await.map_err(|fault| {
            failed(if fault.is_connect() { "it cannot be reached" } else { "its connection broke" })
        })?;
        if response.status() != StatusCode::OK {
            return Err(failed(&format!("it replied with HTTP status {}", response.status().as_u16())));
        }
        let body = read_body(response.into_body(), MAX_REPLY_BYTES, &Accounts::unlimited().memory).await;
        let body = body.map_err(|fault| match fault {
            BodyFault::Broken(_) => failed("its reply broke off"),
            _ => failed("its reply is over 8 MiB"),
        })?;
        // Serde would also take a list for a decision.
        let text = str::from_utf8(&body).ok().filter(|text| text.trim_start().starts_with('{'));
        let decision = text.and_then(|text| serde_json::from_str(&replace_lone_surrogates(text)).ok());
        decision.ok_or_else(|| failed("its reply is not a decision"))
    }
}
