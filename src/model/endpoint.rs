//! The HTTP call to a provider, and the one place where a call is tried again.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use http::{HeaderMap, Request, Uri};
use http_body_util::Full;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::address::Address;
use super::fault::{Fault, Recovery};
use crate::codec::{Chat, Dialect, Format, Reply};
use crate::config::Model;
use crate::limits::backoff::jitter;
use crate::limits::{Account, json_cost};
use crate::net::body::{BodyFault, read_body, root_cause};
use crate::net::client::{self, Client};
use crate::protocol::{Completion, Failure, FailureKind, Offer};
use crate::telemetry::spans;

const MAX_REPLY_BYTES: usize = 16 << 20;
const PAUSES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_factor(3.0).with_max_times(2);
/// Most servers wait 60 s for an answer, and the next model may have one at once.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

pub(super) struct Endpoint {
    client: Client,
    uri: Uri,
    headers: HeaderMap,
    format: &'static dyn Format,
    model: String,
    dialect: Dialect,
}

impl Endpoint {
    pub(super) fn new(model: &Model, format: &'static dyn Format) -> anyhow::Result<Self> {
        let Address { url, headers, is_providers_own } =
            Address::of(model, format, |name| std::env::var(name).ok())?;
        Ok(Self {
            client: client::for_url(&url, None)?,
            uri: url.as_str().parse()?,
            headers,
            format,
            model: model.model.clone().unwrap_or_default(),
            dialect: Dialect::of(model, is_providers_own),
        })
    }

    pub(super) async fn complete(self: Arc<Self>, offer: Offer) -> Result<Completion, Failure> {
        let (reply, cap) = (self.post_with_retries(&offer).await?, offer.job.request.max_tokens);
        if let Some(written) = reply.usage.output_tokens.filter(|written| *written > cap) {
            tracing::warn!(model = %offer.to, cap, written, "the provider went over the token cap; see `maxTokensField`");
        }
        reply.finish(&offer.job.request, &self.model)
    }

    /// Tries again only after a failure that was not billed, so one reservation covers it all.
    async fn post_with_retries(&self, offer: &Offer) -> Result<Reply, Failure> {
        let (mut dialect, mut pauses) = (self.dialect, PAUSES.build());
        loop {
            let body = self.format.encode(&Chat::new(&offer.job.request, &self.model, dialect)).to_string();
            let Fault { failure, recovery } = match self.post(body).await {
                Ok(reply) => return Ok(reply),
                Err(fault) => fault,
            };
            match recovery {
                Recovery::None => return Err(failure),
                Recovery::DoWithout(parameter) => dialect = dialect.without(&parameter).ok_or(failure)?,
                Recovery::Wait(asked) => {
                    // Half of the time is kept for the answer, or for the next model.
                    let room =
                        LONGEST_PAUSE.min(offer.deadline.saturating_duration_since(Instant::now()) / 2);
                    let pause = pauses.next().map(|own| jitter(own).max(asked));
                    let Some(pause) = pause.filter(|pause| *pause <= room) else { return Err(failure) };
                    tracing::info!(model = %offer.to, cause = failure.error, ?pause, "the provider will be tried again");
                    sleep(pause).await;
                }
            }
        }
    }

    async fn post(&self, body: String) -> Result<Reply, Fault> {
        let unusable = |cause: String| Fault::from(Failure::billed(FailureKind::Provider, cause));
        let mut request = Request::new(Full::from(body));
        (*request.method_mut(), *request.uri_mut()) = (http::Method::POST, self.uri.clone());
        *request.headers_mut() = spans::with_parent(&self.headers);
        let response = self.client.request(request).await.map_err(|error| match error.is_connect() {
            true => Fault {
                failure: Failure::unbilled(FailureKind::Unreachable, root_cause(&error)),
                recovery: Recovery::Wait(Duration::ZERO),
            },
            // The request may have arrived.
            false => unusable(root_cause(&error)),
        })?;
        let (head, body) = response.into_parts();
        let body = match read_body(body, MAX_REPLY_BYTES, &Account::unlimited()).await {
            Ok(body) => json_cost::parse(&body).unwrap_or_default(),
            Err(_) if !head.status.is_success() => Value::Null,
            Err(BodyFault::TooLarge | BodyFault::NoMemory) => {
                return Err(unusable("the reply is over 16 MiB".into()));
            }
            Err(BodyFault::Broken(cause)) => return Err(unusable(cause)),
        };
        if let Some(fault) = Fault::find(&head, &body) {
            return Err(fault);
        }
        let strange = || unusable("the reply is not in this provider's format; check `baseUrl`".into());
        self.format.decode(&body).ok_or_else(strange)
    }
}
