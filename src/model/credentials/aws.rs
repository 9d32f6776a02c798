//! AWS's default chain of credentials, and Signature Version 4.

use std::time::SystemTime;

use anyhow::Context;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::{Builder, Connector, tls};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Request};

use super::expiring::Expiring;

pub(crate) struct Signer {
    region: String,
    service: &'static str,
    credentials: Expiring<Credentials>,
}

impl Signer {
    pub(super) fn new(region: String, service: &'static str) -> Self {
        Self { region, service, credentials: Expiring::new() }
    }

    pub(super) async fn headers(&self, request: &Request<Bytes>) -> anyhow::Result<HeaderMap> {
        let credentials = self.credentials.get(Box::pin(self.fetch())).await.context(
            "AWS gave no credentials; check the role of this service account, AWS_PROFILE or AWS_ACCESS_KEY_ID",
        )?;
        self.sign(request, credentials, SystemTime::now()).ok().context("the request cannot be signed")
    }

    /// With a new chain each time, since one keeps the profile that it first read.
    async fn fetch(&self) -> Option<(Credentials, Option<SystemTime>)> {
        let client = Builder::new().build_with_connector_fn(|settings, _| {
            // As for providers, plain HTTP is never proxied. That is how a node gives out its credentials.
            let proxy = std::env::var("HTTPS_PROXY").or_else(|_| std::env::var("https_proxy")).ok();
            let exempt = std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy")).unwrap_or_default();
            let proxy = proxy
                .and_then(|url| ProxyConfig::https(url.as_str()).ok())
                .map(|proxy| proxy.no_proxy(exempt));
            let mut connector = Connector::builder();
            connector.set_connector_settings(settings.cloned()).set_proxy_config(proxy);
            connector.tls_provider(tls::Provider::Rustls(CryptoMode::Ring)).build()
        });
        let region = Region::new(self.region.clone());
        let config = ProviderConfig::without_region()
            .with_http_client(client)
            .with_behavior_version(Some(BehaviorVersion::latest()));
        let chain = DefaultCredentialsChain::builder().region(region).configure(config).build().await;
        let credentials = chain.provide_credentials().await.ok()?;
        let expires = credentials.expiry();
        Some((credentials, expires))
    }

    fn sign(
        &self,
        request: &Request<Bytes>,
        credentials: Credentials,
        time: SystemTime,
    ) -> anyhow::Result<HeaderMap> {
        let identity = credentials.into();
        let params =
            SigningParams::builder().identity(&identity).region(&self.region).name(self.service).time(time);
        let params = params.settings(SigningSettings::default()).build()?.into();
        // A proxy may change any other, such as `traceparent`.
        let kind = request
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|value| Some((CONTENT_TYPE.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Bytes(request.body());
        let signable = SignableRequest::new(
            request.method().as_str(),
            request.uri().to_string(),
            kind.into_iter(),
            body,
        )?;
        let (instructions, _) = sign(signable, &params)?.into_parts();
        let header = |(name, value): (&str, &str)| {
            let mut value = HeaderValue::try_from(value)?;
            value.set_sensitive(true);
            Ok((HeaderName::try_from(name)?, value))
        };
        instructions.headers().map(header).collect()
    }
}
