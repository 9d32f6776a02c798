//! The HTTP calls to a provider, and the one place where a call waits to be tried again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Uri};
use http_body_util::Full;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::address::{Address, Wire};
use super::credentials::Credentials;
use super::fault::{Fault, Recovery};
use crate::codec::{Seal, Target, merge};
use crate::config::{Model, resolve_headers};
use crate::limits::backoff::jitter;
use crate::limits::{Account, json_cost};
use crate::net::body::{BodyFault, read_body, root_cause};
use crate::net::client::{self, Client};
use crate::protocol::{Failure, FailureKind, Offer};
use crate::telemetry::spans;

const MAX_REPLY_BYTES: usize = 16 << 20;
const PAUSES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_factor(3.0).with_max_times(2);
/// Most servers wait 60 s for an answer, and the next model may have one at once.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

pub(super) struct Endpoint {
    pub(super) address: Address,
    pub(super) credentials: Credentials,
    pub(super) target: Target,
    client: Client,
    headers: HeaderMap,
    extra_body: Value,
}

impl Endpoint {
    pub(super) fn new(model: &Model) -> anyhow::Result<Self> {
        let environment = |name: &str| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let (address, mut headers) = (Address::of(model, &environment)?, resolve_headers(&model.headers)?);
        let credentials = Credentials::of(model, &address, &headers, &environment)?;
        // Every worker of a model has its key, and no server has. Without one, this process is on its own.
        let secret = credentials.key_header()?.map(|(_, key)| key).filter(|key| key.len() >= 24);
        let seal = Seal::new(secret.as_ref().map_or(&rand::random::<[u8; 32]>()[..], HeaderValue::as_bytes));
        if address.wire == Wire::Messages {
            headers.entry("anthropic-version").or_insert(HeaderValue::from_static("2023-06-01"));
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let (reasoning, context_tokens) = (model.reasoning, model.context_tokens);
        Ok(Self {
            target: Target {
                model: model.model.clone().unwrap_or_default(),
                reasoning,
                context_tokens,
                seal,
            },
            client: client::for_url(&address.url, None)?,
            extra_body: model.extra_body.clone().into(),
            address,
            credentials,
            headers,
        })
    }

    /// What a format wrote, as this endpoint is to get it.
    pub(super) fn body(&self, mut encoded: Value) -> Bytes {
        merge(&mut encoded, &self.address.body_patch);
        merge(&mut encoded, &self.extra_body);
        serde_json::to_vec(&encoded).unwrap_or_default().into()
    }

    /// Tries again only after a failure that was not billed, so one reservation covers it all.
    pub(super) async fn post(&self, url: &str, body: Bytes, offer: &Offer) -> Result<(Parts, Bytes), Fault> {
        let mut pauses = PAUSES.build();
        loop {
            let fault = match self.send(Method::POST, url, body.clone(), true).await {
                Ok(reply) => return Ok(reply),
                Err(fault) => fault,
            };
            let Recovery::Wait(asked) = fault.recovery else { return Err(fault) };
            // Half of the time is kept for the answer, or for the next model.
            let room = LONGEST_PAUSE.min(offer.deadline.saturating_duration_since(Instant::now()) / 2);
            let pause = pauses.next().map(|own| jitter(own).max(asked));
            let Some(pause) = pause.filter(|pause| *pause <= room) else { return Err(fault) };
            tracing::info!(model = %offer.to, cause = fault.failure.error, ?pause, "the provider will be tried again");
            sleep(pause).await;
        }
    }

    /// `Ok` if the status is one of success.
    pub(super) async fn send(
        &self,
        method: Method,
        url: &str,
        body: Bytes,
        with_credentials: bool,
    ) -> Result<(Parts, Bytes), Fault> {
        let not_sent = |kind, cause: String| Fault::from(Failure::unbilled(kind, cause));
        let unusable = |cause: String| Fault::from(Failure::billed(FailureKind::Provider, cause));
        let uri: Uri = url
            .parse()
            .map_err(|_| not_sent(FailureKind::UnknownModel, "`model` does not fit in a URL".into()))?;
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut()) = (method, uri);
        *request.headers_mut() = spans::with_parent(&self.headers);
        if with_credentials {
            let added = self.credentials.add_to(&mut request).await;
            added.map_err(|error| not_sent(FailureKind::Credentials, format!("{error:#}")))?;
        }
        let response =
            self.client.request(request.map(Full::new)).await.map_err(|error| match error.is_connect() {
                true => Fault {
                    recovery: Recovery::Wait(Duration::ZERO),
                    ..not_sent(FailureKind::Unreachable, root_cause(&error))
                },
                // The request may have arrived.
                false => unusable(root_cause(&error)),
            })?;
        let (head, body) = response.into_parts();
        match read_body(body, MAX_REPLY_BYTES, &Account::unlimited()).await {
            body if !head.status.is_success() => {
                let body = body.unwrap_or_default();
                Err(Fault::of_status(&head, &json_cost::parse(&body).unwrap_or_default(), &body))
            }
            Ok(body) => Ok((head, body)),
            Err(BodyFault::TooLarge | BodyFault::NoMemory) => {
                Err(unusable("the reply is over 16 MiB".into()))
            }
            Err(BodyFault::Broken(cause)) => Err(unusable(cause)),
        }
    }
}
