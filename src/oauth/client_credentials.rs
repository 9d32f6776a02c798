//! Tokens for a client with a secret or a key of its own. They are held in memory, so a sidecar needs no disk.

use http::HeaderValue;
use parking_lot::Mutex;

use super::assertion::SigningKey;
use super::challenge::{Challenge, Scopes};
use super::discovery::{discover, probe};
use super::registration::Client;
use super::resource::Resource;
use super::tokens::{TokenSource, Tokens};
use crate::config::{Grant, OAuth};

pub(super) struct ClientCredentials {
    id: String,
    secret: Option<String>,
    key: Option<SigningKey>,
    held: Mutex<Option<Held>>,
}

#[derive(Clone)]
struct Held {
    tokens: Tokens,
    scopes: Scopes,
    issuer: String,
}

impl ClientCredentials {
    /// `None` if the settings are for the browser flow.
    pub(super) fn new(settings: &OAuth) -> anyhow::Result<Option<Self>> {
        if settings.grant() != Grant::ClientCredentials {
            return Ok(None);
        }
        let key = settings
            .resolve_private_key()?
            .map(|pem| SigningKey::new(&pem, settings.key_id.clone()))
            .transpose()?;
        Ok(settings.resolve_client()?.map(|(id, secret)| Self { id, secret, key, held: Mutex::default() }))
    }

    pub(super) fn tokens(&self) -> Option<Tokens> {
        self.held.lock().as_ref().map(|held| held.tokens.clone())
    }

    /// Another token than `old`, or `None` if it would have no scope that `old` lacks. One call at a time.
    pub(super) async fn renew(
        &self,
        resource: &Resource,
        old: Option<&HeaderValue>,
        challenge: &Challenge,
    ) -> anyhow::Result<Option<Tokens>> {
        let held = self.held.lock().clone();
        let fixed = resource.fixed_scopes();
        if let Some(held) = &held {
            let can_grow = fixed.is_none() && !held.scopes.includes(&challenge.scopes);
            if !can_grow && Some(&held.tokens.header()?) != old && !held.tokens.is_due() {
                return Ok(Some(held.tokens.clone()));
            }
            if !can_grow && challenge.lacks_scope {
                return Ok(None);
            }
        }
        let endpoints = &resource.endpoints;
        let probed =
            if challenge.metadata_url.is_none() { probe(endpoints).await? } else { challenge.clone() };
        let discovery = discover(endpoints, probed.metadata_url.as_deref()).await?;
        let issuer = discovery.metadata.issuer.clone();
        resource.check_issuer(&self.id, &issuer, held.as_ref().map(|held| &*held.issuer))?;
        let scopes = fixed.unwrap_or_else(|| {
            let had = held.as_ref().map_or_default(|held| held.scopes.clone());
            let named = had.union(&probed.scopes).union(&challenge.scopes);
            if named.is_empty() { discovery.scopes.clone() } else { named }
        });
        let client = Client::new(self.id.clone(), self.secret.clone(), &discovery.metadata);
        let tokens =
            TokenSource::new(discovery, client).for_client(endpoints, &scopes, self.key.as_ref()).await?;
        if held.is_none()
            && let Err(error) = resource.remember_issuer(&self.id, &issuer).await
        {
            let cause = format!("{error:#}");
            tracing::warn!(
                cause,
                "a restart will forget whom the client's secret is for; set `oauth.issuer`"
            );
        }
        *self.held.lock() = Some(Held { tokens: tokens.clone(), scopes, issuer });
        Ok(Some(tokens))
    }
}
