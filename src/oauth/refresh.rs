//! A stored login, which any number of proxies use and renew.

use http::HeaderValue;
use serde::{Deserialize, Serialize};

use super::challenge::{Challenge, Scopes};
use super::resource::{Resource, is_same_issuer};
use super::store::{LOGIN, NEXT_LOGIN};
use super::tokens::{Revoked, TokenSource, Tokens};

#[derive(Serialize, Deserialize)]
pub(super) struct Login {
    #[serde(flatten)]
    pub(super) source: TokenSource,
    /// Those that were asked for.
    pub(super) scopes: Scopes,
    pub(super) tokens: Tokens,
}

/// A server may challenge only some requests, which `sluice login` cannot make itself.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NextLogin {
    pub(super) scopes: Scopes,
    pub(super) metadata_url: Option<String>,
}

impl Login {
    /// `None` also if it is from another authorization server than the settings allow.
    pub(super) fn read(resource: &Resource) -> anyhow::Result<Option<Self>> {
        let own = resource.endpoints.issuer.as_ref();
        let is_allowed = |login: &Self| own.is_none_or(|own| is_same_issuer(own, &login.source.issuer));
        Ok(resource.store.read(LOGIN)?.filter(is_allowed))
    }
}

impl NextLogin {
    pub(super) fn read(resource: &Resource) -> Option<Self> {
        resource.store.read(NEXT_LOGIN).ok().flatten()
    }

    /// Adds to what is there. A failure costs only a hint, so it is logged.
    pub(super) async fn note(resource: &Resource, challenge: &Challenge) {
        let (old, none) = (Self::read(resource), Self::default());
        let Self { scopes, metadata_url } = old.as_ref().unwrap_or(&none);
        let metadata_url = challenge.metadata_url.clone().or(metadata_url.clone());
        let new = Self { scopes: scopes.union(&challenge.scopes), metadata_url };
        if old.as_ref() != Some(&new)
            && let Err(error) = resource.store.write(NEXT_LOGIN, &new).await
        {
            tracing::debug!(cause = format!("{error:#}"), "cannot note what the next login needs");
        }
    }
}

/// Another token than `old`, or `None` if only a new login can give one. Do not drop it halfway: the new refresh token
/// would be lost, and the old one may be spent.
pub(super) async fn renew(resource: &Resource, old: Option<&HeaderValue>) -> anyhow::Result<Option<Tokens>> {
    let _lock = resource.store.lock().await?;
    let Some(mut login) = Login::read(resource)? else { return Ok(None) };
    // Another process may have renewed it while this one waited.
    if Some(&login.tokens.header()?) != old && !login.tokens.is_due() {
        return Ok(Some(login.tokens));
    }
    let Some(refresh) = &login.tokens.refresh else { return Ok(None) };
    match login.source.refresh(&resource.endpoints, refresh).await {
        Ok(tokens) => {
            login.tokens = tokens;
            resource.store.write(LOGIN, &login).await?;
            Ok(Some(login.tokens))
        }
        Err(error) if error.is::<Revoked>() => {
            tracing::warn!(cause = %error, "a login has ended");
            NextLogin::note(resource, &Challenge { scopes: login.scopes, ..Challenge::default() }).await;
            resource.store.remove(LOGIN).map(|_| None)
        }
        Err(error) => Err(error),
    }
}
