//! What shows a provider who is calling: a key, or a cloud's identity.
//!
//! A cloud's libraries start at the first request, so a role that has no such model never runs them.

mod aws;
mod azure;
mod expiring;
mod google;

use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue, Request};

use super::address::{Address, Environment, Wire};
use crate::config::{Model, Provider};
use crate::net::token_file::TokenFile;

const CLOUD_TIMEOUT: Duration = Duration::from_secs(20);

/// A header's name, and what goes before the key.
type KeyHeader = (HeaderName, &'static str);
const BEARER: KeyHeader = (AUTHORIZATION, "Bearer ");

pub(super) enum Credentials {
    /// None is needed, or `headers` has them.
    None,
    Key(KeyHeader, String),
    KeyFile(KeyHeader, TokenFile),
    Aws(aws::Signer),
    Google(google::Identity),
    Azure(azure::Identity),
}

impl Credentials {
    pub(super) fn of(
        model: &Model,
        address: &Address,
        headers: &HeaderMap,
        environment: Environment<'_>,
    ) -> anyhow::Result<Self> {
        let named = |name| (HeaderName::from_static(name), "");
        let header = match (model.provider, address.wire) {
            (Provider::Anthropic, _) | (Provider::Azure, Wire::Messages) => named("x-api-key"),
            (Provider::Gemini | Provider::Vertex, _) => named("x-goog-api-key"),
            (Provider::Azure, _) => named("api-key"),
            _ => BEARER,
        };
        let (variables, token_variable) = match model.provider {
            Provider::Anthropic => (model.provider.key_variables(), Some("ANTHROPIC_AUTH_TOKEN")),
            Provider::Azure => (model.provider.key_variables(), Some("AZURE_OPENAI_AD_TOKEN")),
            provider => (provider.key_variables(), None),
        };
        Ok(if let Some(key) = &model.api_key {
            Self::Key(header, key.resolve().context("apiKey")?)
        } else if let Some(path) = &model.api_key_file {
            Self::KeyFile(header, TokenFile::new(path.clone()))
        } else if !address.is_providers_own
            || headers.contains_key(&header.0)
            || headers.contains_key(AUTHORIZATION)
        {
            // The usual variable is for the provider alone, never for whatever `baseUrl` names.
            Self::None
        } else if let Some(key) = variables.iter().find_map(|name| environment(name)) {
            Self::Key(header, key)
        } else if let Some(token) = token_variable.and_then(environment) {
            Self::Key(BEARER, token)
        } else {
            match (model.provider, address.signing.clone()) {
                (_, Some((region, service))) => Self::Aws(aws::Signer::new(region, service)),
                (Provider::Vertex, _) => Self::Google(google::Identity::default()),
                (Provider::Azure, _) => Self::Azure(azure::Identity::new(address.wire)),
                _ if variables.is_empty() => Self::None,
                _ => bail!("apiKey: the environment variable {} is not set", variables.join(" or ")),
            }
        })
    }

    pub(super) fn is_cloud(&self) -> bool {
        matches!(self, Self::Aws(_) | Self::Google(_) | Self::Azure(_))
    }

    /// The header that holds the key as it is now, if there is a key.
    pub(super) fn key_header(&self) -> anyhow::Result<Option<(HeaderName, HeaderValue)>> {
        Ok(Some(match self {
            Self::Key((name, scheme), key) => (name.clone(), secret(scheme, key).context("apiKey")?),
            Self::KeyFile((name, scheme), file) => {
                let read = || {
                    secret(scheme, Some(&*file.recent()?).filter(|key| !key.is_empty()).context("is empty")?)
                };
                (name.clone(), read().with_context(|| format!("apiKeyFile {}", file.path().display()))?)
            }
            _ => return Ok(None),
        }))
    }

    /// The error is in Sluice's own words, since a token service's may quote a credential.
    pub(super) async fn add_to(&self, request: &mut Request<Bytes>) -> anyhow::Result<()> {
        let from_cloud = async {
            match self {
                Self::Aws(signer) => signer.headers(request).await,
                Self::Google(identity) => identity.headers().await,
                Self::Azure(identity) => {
                    Ok(HeaderMap::from_iter([(AUTHORIZATION, secret(BEARER.1, &identity.token().await?)?)]))
                }
                _ => Ok(HeaderMap::from_iter(self.key_header()?)),
            }
        };
        let headers = tokio::time::timeout(CLOUD_TIMEOUT, from_cloud).await;
        request.headers_mut().extend(headers.ok().context("the cloud gave no credentials in 20 s")??);
        Ok(())
    }
}

fn secret(scheme: &str, key: &str) -> anyhow::Result<HeaderValue> {
    let mut value =
        HeaderValue::try_from([scheme, key.trim()].concat()).context("is not one line of text")?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Where each variable's value is its name.
    fn key(provider: &str, base_url: Option<&str>) -> Option<String> {
        let model =
            serde_json::from_value(json!({"provider": provider, "model": "m", "baseUrl": base_url})).unwrap();
        let environment = |name: &str| Some(name.to_owned());
        let address = Address::of(&model, &environment).unwrap();
        let (name, value) = Credentials::of(&model, &address, &HeaderMap::new(), &environment)
            .unwrap()
            .key_header()
            .unwrap()?;
        Some(format!("{name}: {}", value.to_str().unwrap()))
    }

    #[test]
    fn the_usual_variable_goes_to_the_providers_own_origin_alone() {
        for (provider, url, header) in [
            ("openai", "https://api.openai.com/v1", "authorization: Bearer OPENAI_API_KEY"),
            ("anthropic", "https://api.anthropic.com", "x-api-key: ANTHROPIC_API_KEY"),
            ("gemini", "https://generativelanguage.googleapis.com", "x-goog-api-key: GOOGLE_API_KEY"),
        ] {
            assert_eq!(
                [key(provider, None), key(provider, Some(url))],
                [Some(header.into()), Some(header.into())]
            );
            for other in [url.replace("https", "http"), url.replace(".com", ".com.invalid")] {
                assert_eq!(key(provider, Some(&other)), None, "{other}");
            }
        }
        assert_eq!(key("ollama", None), None);
    }
}
