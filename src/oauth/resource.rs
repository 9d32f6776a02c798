//! A server's settings, resolved for OAuth, and the rule that ties a client's secret to one issuer.

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use url::Url;

use super::challenge::Scopes;
use super::endpoints::Endpoints;
use super::store::Store;
use super::text::quoted;
use crate::config::{self, Config, OAuth, digest};

/// An MCP server, as OAuth's protected resource.
pub struct Resource {
    pub(super) settings: OAuth,
    pub(super) endpoints: Endpoints,
    pub(super) store: Store,
}

#[derive(Serialize, Deserialize)]
struct FirstIssuer {
    issuer: String,
}

impl Resource {
    pub fn new(remote: &config::Remote, config: &Config) -> anyhow::Result<Self> {
        let mut server = remote.url.resolve_url().context("url")?;
        server.set_fragment(None);
        let settings = remote.oauth.as_deref().cloned().unwrap_or_default();
        let store = Store::new(config.state_dir().ok().as_deref(), &server);
        let (issuer, headers) = (settings.resolve_issuer()?, config::resolve_headers(&remote.headers)?);
        Ok(Self {
            settings,
            store,
            endpoints: Endpoints { server, issuer, headers, ca_file: remote.ca_file.clone() },
        })
    }

    /// Those of the settings, which a server cannot add to.
    pub(super) fn fixed_scopes(&self) -> Option<Scopes> {
        (!self.settings.scopes.is_empty()).then(|| self.settings.scopes.iter().collect())
    }

    /// A server that has been taken over must not lead a registered client to an authorization server of its own.
    /// `remembered` is for a process that can store nothing.
    pub(super) fn check_issuer(
        &self,
        client_id: &str,
        issuer: &str,
        remembered: Option<&str>,
    ) -> anyhow::Result<()> {
        if self.endpoints.issuer.is_some() {
            return Ok(());
        }
        let stored = self.store.read::<FirstIssuer>(&issuer_file(client_id))?;
        let first = stored.as_ref().map(|first| &*first.issuer).or(remembered).unwrap_or(issuer);
        ensure!(
            is_same_issuer(first, issuer),
            "`oauth.clientId` belongs to {}, but the server now names {}; if that is right, set `oauth.issuer` to it",
            quoted(first),
            quoted(issuer)
        );
        Ok(())
    }

    /// Call it once the issuer has accepted the client.
    pub(super) async fn remember_issuer(&self, client_id: &str, issuer: &str) -> anyhow::Result<()> {
        let kind = issuer_file(client_id);
        if self.endpoints.issuer.is_some() || self.store.has(&kind) {
            return Ok(());
        }
        self.store.write(&kind, &FirstIssuer { issuer: issuer.into() }).await
    }
}

fn issuer_file(client_id: &str) -> String {
    format!("{}.issuer", digest(client_id))
}

/// The same text, but for the slash after a bare host. Many URL libraries add that one, and both forms have the same
/// well-known URL.
pub(super) fn is_same_issuer(one: &str, other: &str) -> bool {
    let adds_slash = |long: &str, short: &str| {
        long.strip_suffix('/') == Some(short) && Url::parse(long).is_ok_and(|url| url.path() == "/")
    };
    one == other || adds_slash(one, other) || adds_slash(other, one)
}
