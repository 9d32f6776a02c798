//! The HTTP call to a provider.

use anyhow::Context;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri};
use http_body_util::Full;

use super::openai;
use crate::config::{Model, Template, resolve_headers};
use crate::sampling::{Completion, Failure, FailureKind, Offer};
use crate::transport::client::{self, Client, read_body, root_cause};

const MAX_REPLY_BYTES: usize = 16 << 20;

pub(super) struct Endpoint {
    client: Client,
    uri: Uri,
    headers: HeaderMap,
    model: String,
    is_providers_own: bool,
}

impl Endpoint {
    pub(super) fn new(model: &Model) -> anyhow::Result<Self> {
        let own = Template::literal(openai::BASE_URL);
        let mut url = model.base_url.as_ref().unwrap_or(&own).resolve_url().context("baseUrl")?;
        let is_providers_own = url.origin() == own.resolve_url()?.origin();
        url.set_path(&format!("{}/chat/completions", url.path().trim_end_matches('/')));
        let mut headers = resolve_headers(&model.headers)?;
        // The usual variable is for the provider alone, never for whatever `baseUrl` names.
        let usual = is_providers_own.then(|| Template::variable(openai::KEY_VARIABLE));
        if let Some(key) = model.api_key.as_ref().or(usual.as_ref()) {
            let key = key.resolve().context("apiKey")?;
            let mut value = HeaderValue::try_from(format!("Bearer {}", key.trim())).context("apiKey")?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let (client, uri) = (client::for_url(&url, None)?, url.as_str().parse()?);
        Ok(Self { client, uri, headers, model: model.model.clone().unwrap_or_default(), is_providers_own })
    }

    pub(super) async fn complete(&self, offer: &Offer) -> Result<Completion, Failure> {
        self.post(offer).await.inspect_err(|failure| {
            tracing::warn!(model = %offer.to, kind = %failure.kind, cause = failure.error, "the provider failed");
        })
    }

    async fn post(&self, offer: &Offer) -> Result<Completion, Failure> {
        let failure = |kind, error: String| Failure { error, kind, billed: kind == FailureKind::Provider };
        let body = openai::encode(&self.model, &offer.job.request, self.is_providers_own);
        let mut request = Request::new(Full::from(body.to_string()));
        (*request.method_mut(), *request.uri_mut()) = (http::Method::POST, self.uri.clone());
        *request.headers_mut() = self.headers.clone();
        let response = self
            .client
            .request(request)
            .await
            .map_err(|error| failure(FailureKind::Unreachable, root_cause(&error)))?;
        let status = response.status();
        // An error's body may quote the prompt or the key, so only its status is used.
        if !status.is_success() {
            return Err(failure(kind_of(status), format!("HTTP {status}")));
        }
        let body = read_body(response.into_body(), MAX_REPLY_BYTES).await.ok();
        body.and_then(|body| openai::decode(&body))
            .ok_or_else(|| failure(FailureKind::Provider, "the reply is not a chat completion".into()))
    }
}

fn kind_of(status: StatusCode) -> FailureKind {
    match status.as_u16() {
        401 | 403 => FailureKind::Credentials,
        404 => FailureKind::UnknownModel,
        429 => FailureKind::RateLimit,
        400..500 => FailureKind::BadRequest,
        _ => FailureKind::Provider,
    }
}
