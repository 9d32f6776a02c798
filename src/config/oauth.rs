//! The OAuth client with which Sluice gets tokens for a server.

use anyhow::{Context, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::Template;
use super::fault_list::FaultList;

const MAX_SCOPE_BYTES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct OAuth {
    /// The id of a client that is registered with the authorization server.
    pub client_id: Option<Template>,
    /// That client's secret.
    pub client_secret: Option<Template>,
    /// In place of `clientSecret` for client credentials: the client's P-256 or RSA key, as PEM.
    pub private_key: Option<Template>,
    /// The `kid` by which the authorization server knows `privateKey`.
    pub key_id: Option<String>,
    /// The scopes to ask for, and no others. Default: those that the server names.
    pub scopes: Vec<String>,
    /// Default: client_credentials if there is a `clientSecret` or a `privateKey`, or else
    /// authorization_code, which is `sluice login`.
    grant: Option<Grant>,
    /// The only authorization server to use. Default: the first that the server names.
    pub issuer: Option<Template>,
    /// Where `sluice login` waits for the browser. Default: http://127.0.0.1:PORT/callback, on a free port.
    pub redirect_uri: Option<Template>,
    /// The HTTPS URL of your client ID metadata document, for an authorization server that takes one.
    pub client_metadata_url: Option<Template>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    AuthorizationCode,
    ClientCredentials,
}

impl OAuth {
    pub fn grant(&self) -> Grant {
        let usual = if self.credentials().next().is_some() {
            Grant::ClientCredentials
        } else {
            Grant::AuthorizationCode
        };
        self.grant.unwrap_or(usual)
    }

    /// The id and the secret, without the line end that a value pasted from a file may have.
    pub fn resolve_client(&self) -> anyhow::Result<Option<(String, Option<String>)>> {
        let id = resolve("clientId", &self.client_id, not_empty)?;
        let secret = resolve("clientSecret", &self.client_secret, not_empty)?;
        Ok(id.map(|id| (id, secret)))
    }

    pub fn resolve_private_key(&self) -> anyhow::Result<Option<String>> {
        resolve("privateKey", &self.private_key, not_empty)
    }

    /// What proves that Sluice is this client.
    pub fn credentials(&self) -> impl Iterator<Item = &Template> {
        self.client_secret.iter().chain(&self.private_key)
    }

    pub fn resolve_issuer(&self) -> anyhow::Result<Option<String>> {
        resolve("issuer", &self.issuer, issuer)
    }

    pub fn resolve_redirect_uri(&self) -> anyhow::Result<Option<String>> {
        resolve("redirectUri", &self.redirect_uri, redirect_uri)
    }

    pub fn resolve_client_metadata_url(&self) -> anyhow::Result<Option<String>> {
        resolve("clientMetadataUrl", &self.client_metadata_url, client_metadata_url)
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &Template> {
        self.credentials().chain(&self.client_id).chain(&self.issuer)
    }

    pub(super) fn check(&self, key: &str, faults: &mut FaultList) {
        let values: [(_, _, Resolver); _] = [
            ("clientId", &self.client_id, not_empty),
            ("clientSecret", &self.client_secret, not_empty),
            ("privateKey", &self.private_key, not_empty),
            ("issuer", &self.issuer, issuer),
            ("redirectUri", &self.redirect_uri, redirect_uri),
            ("clientMetadataUrl", &self.client_metadata_url, client_metadata_url),
        ];
        for (name, value, resolver) in values {
            if let Some(fault) = value.as_ref().and_then(|value| value.fault(resolver)) {
                faults.add(&format!("{key}.{name}"), fault);
            }
        }
        for scope in self.scopes.iter().filter(|scope| !is_scope(scope)) {
            faults.add(
                &format!("{key}.scopes"),
                format!("{scope:?} is not one scope; list them as in [read, write]"),
            );
        }
        let has = |name: &str| faults.was_written(&format!("{key}.{name}"));
        let (has_credentials, is_login) =
            (has("clientSecret") || has("privateKey"), self.grant() == Grant::AuthorizationCode);
        let conflicts = [
            (has_credentials && !has("clientId"), "needs `clientId` beside `clientSecret` or `privateKey`"),
            (!is_login && !has_credentials, "needs `clientSecret` or `privateKey` for client credentials"),
            (has("clientSecret") && has("privateKey"), "takes `clientSecret` or `privateKey`, and not both"),
            (is_login && self.private_key.is_some(), "takes `privateKey` only for client credentials"),
            (has("keyId") && !has("privateKey"), "takes `keyId` only beside `privateKey`"),
            (
                !is_login && has("redirectUri"),
                "takes `redirectUri` only for `sluice login`; add `grant: authorization_code`",
            ),
            (
                has("clientMetadataUrl") && has("clientId"),
                "takes `clientId` or `clientMetadataUrl`, and not both",
            ),
        ];
        conflicts.into_iter().filter(|(holds, _)| *holds).for_each(|(_, fault)| faults.add(key, fault));
    }
}

/// A `scope-token` of RFC 6749, of a sane length.
pub fn is_scope(text: &str) -> bool {
    (1..=MAX_SCOPE_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\'))
}

/// Each gives the text as it was written, since an authorization server compares URLs as text.
type Resolver = fn(&Template) -> anyhow::Result<String>;

fn resolve(name: &str, value: &Option<Template>, resolver: Resolver) -> anyhow::Result<Option<String>> {
    value.as_ref().map(resolver).transpose().with_context(|| format!("oauth.{name}"))
}

fn not_empty(value: &Template) -> anyhow::Result<String> {
    let text = value.resolve()?.trim().to_owned();
    ensure!(!text.is_empty(), "is empty");
    Ok(text)
}

fn issuer(value: &Template) -> anyhow::Result<String> {
    ensure!(is_bare(&value.resolve_url()?), "cannot have a query or a fragment");
    not_empty(value)
}

fn redirect_uri(value: &Template) -> anyhow::Result<String> {
    let url = value.resolve_url()?;
    let is_local =
        url.scheme() == "http" && matches!(url.host_str(), Some("127.0.0.1" | "[::1]" | "localhost"));
    ensure!(
        is_local && url.port().is_some_and(|port| port != 0) && is_bare(&url),
        "must be on this machine and have a port, as in http://127.0.0.1:8765/callback"
    );
    not_empty(value)
}

fn client_metadata_url(value: &Template) -> anyhow::Result<String> {
    let url = value.resolve_url()?;
    ensure!(
        url.scheme() == "https" && url.path() != "/" && url.fragment().is_none(),
        "must be an HTTPS URL with a path, as in https://example.com/sluice.json"
    );
    not_empty(value)
}

fn is_bare(url: &Url) -> bool {
    url.query().is_none() && url.fragment().is_none()
}
