//! Requests to an authorization server's token and revocation endpoints.

use std::io;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::future::BoxFuture;
use http::{HeaderValue, StatusCode};
use jiff::Timestamp;
use oauth2::basic::{BasicClient, BasicErrorResponse, BasicTokenResponse, BasicTokenType};
use oauth2::{
    AccessToken, AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret, EndpointNotSet,
    EndpointSet, HttpRequest, HttpResponse, PkceCodeVerifier, RefreshToken, RequestTokenError, RevocationUrl,
    Scope, StandardRevocableToken, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::assertion::{ASSERTION_TYPE, SigningKey};
use super::challenge::Scopes;
use super::discovery::Discovery;
use super::endpoints::Endpoints;
use super::registration::Client;
use super::text;

/// A token is renewed when a tenth of its life is left, or this much.
const MAX_MARGIN: Duration = Duration::from_mins(1);

/// A client at one authorization server, for one resource.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TokenSource {
    pub(super) issuer: String,
    pub(super) client: Client,
    resource: String,
    token_endpoint: String,
    revocation_endpoint: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Tokens {
    access: String,
    pub(super) refresh: Option<String>,
    renew_at: Option<Timestamp>,
}

/// The authorization server has answered that the grant or the client is no longer good.
#[derive(Debug, thiserror::Error)]
#[error("the authorization server answered {0}")]
pub(super) struct Revoked(String);

type Library = BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

impl Tokens {
    pub(super) fn header(&self) -> anyhow::Result<HeaderValue> {
        let is_valid = !self.access.is_empty() && self.access.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(is_valid, "the access token cannot go in a header");
        let mut header = HeaderValue::try_from(format!("Bearer {}", self.access))?;
        header.set_sensitive(true);
        Ok(header)
    }

    pub(super) fn is_due(&self) -> bool {
        self.renew_at.is_some_and(|time| time <= Timestamp::now())
    }
}

impl TokenSource {
    pub(super) fn new(Discovery { resource, metadata, .. }: Discovery, client: Client) -> Self {
        let (token_endpoint, revocation_endpoint) = (metadata.token_endpoint, metadata.revocation_endpoint);
        Self { issuer: metadata.issuer, client, resource, token_endpoint, revocation_endpoint }
    }

    pub(super) async fn for_code(
        &self,
        endpoints: &Endpoints,
        code: &str,
        verifier: PkceCodeVerifier,
        redirect_uri: &str,
    ) -> anyhow::Result<Tokens> {
        let (library, url) = self.library(endpoints)?;
        let request = library.exchange_code(AuthorizationCode::new(code.into())).set_pkce_verifier(verifier);
        let request =
            request.add_extra_param("redirect_uri", redirect_uri).add_extra_param("resource", &self.resource);
        self.tokens(request.request_async(&Sender(endpoints, url)).await, code)
    }

    pub(super) async fn for_client(
        &self,
        endpoints: &Endpoints,
        scopes: &Scopes,
        key: Option<&SigningKey>,
    ) -> anyhow::Result<Tokens> {
        let (library, url) = self.library(endpoints)?;
        let scopes: Vec<_> = scopes.iter().map(|scope| Scope::new(scope.into())).collect();
        let request = library.exchange_client_credentials().add_scopes(scopes);
        let mut request = request.add_extra_param("resource", &self.resource);
        if let Some(key) = key {
            request = request
                .add_extra_param("client_assertion_type", ASSERTION_TYPE)
                .add_extra_param("client_assertion", key.assertion(&self.client.id, &self.issuer)?);
        }
        self.tokens(request.request_async(&Sender(endpoints, url)).await, "")
    }

    pub(super) async fn refresh(&self, endpoints: &Endpoints, token: &str) -> anyhow::Result<Tokens> {
        let ((library, url), old) = (self.library(endpoints)?, RefreshToken::new(token.into()));
        let request = library.exchange_refresh_token(&old).add_extra_param("resource", &self.resource);
        let new = self.tokens(request.request_async(&Sender(endpoints, url)).await, token)?;
        // A server that does not rotate refresh tokens sends none.
        Ok(Tokens { refresh: new.refresh.or_else(|| Some(token.into())), ..new })
    }

    /// RFC 7009. False if the authorization server has no way to.
    pub(super) async fn revoke(&self, endpoints: &Endpoints, tokens: &Tokens) -> anyhow::Result<bool> {
        let Some(url) = &self.revocation_endpoint else { return Ok(false) };
        let url = endpoints.check("the revocation endpoint", url)?;
        // The library refuses plain HTTP even on loopback. It is the `Sender` that chooses the address.
        let nominal = RevocationUrl::new(url.as_str().replacen("http://", "https://", 1))?;
        let library = self.library(endpoints)?.0.set_revocation_url(nominal);
        let token = match tokens.refresh.clone() {
            Some(refresh) => StandardRevocableToken::RefreshToken(RefreshToken::new(refresh)),
            None => StandardRevocableToken::AccessToken(AccessToken::new(tokens.access.clone())),
        };
        match library.revoke_token(token)?.request_async(&Sender(endpoints, url)).await {
            Ok(()) => Ok(true),
            Err(RequestTokenError::Request(error)) => Err(error.into()),
            Err(_) => Err(anyhow!("the authorization server refused")),
        }
    }

    fn library(&self, endpoints: &Endpoints) -> anyhow::Result<(Library, Url)> {
        let url = endpoints.check("the token endpoint", &self.token_endpoint)?;
        let mut library = BasicClient::new(ClientId::new(self.client.id.clone()))
            .set_token_uri(TokenUrl::from_url(url.clone()))
            .set_auth_type(if self.client.secret_in_body {
                AuthType::RequestBody
            } else {
                AuthType::BasicAuth
            });
        if let Some(secret) = &self.client.secret {
            library = library.set_client_secret(ClientSecret::new(secret.clone()));
        }
        Ok((library, url))
    }

    /// `grant` is the code or the refresh token that was sent.
    fn tokens(
        &self,
        response: Result<BasicTokenResponse, RequestTokenError<io::Error, BasicErrorResponse>>,
        grant: &str,
    ) -> anyhow::Result<Tokens> {
        let response = response.map_err(|error| match error {
            RequestTokenError::Request(error) => error.into(),
            RequestTokenError::ServerResponse(error) => {
                let (code, secret) =
                    (error.error().as_ref(), self.client.secret.as_deref().unwrap_or_default());
                let said = text::error(code, error.error_description().map(String::as_str), &[secret, grant]);
                match code {
                    "invalid_grant" | "invalid_client" | "unauthorized_client" => Revoked(said).into(),
                    _ => anyhow!("the authorization server answered {said}"),
                }
            }
            // The parser's own error might quote a token.
            RequestTokenError::Parse(..) | RequestTokenError::Other(_) => {
                anyhow!("the token endpoint's answer is not an OAuth token response")
            }
        })?;
        let kind = response.token_type();
        ensure!(
            *kind == BasicTokenType::Bearer,
            "the token's type is {}, not Bearer",
            text::quoted(kind.as_ref())
        );
        let life = response.expires_in().filter(|life| !life.is_zero());
        let tokens = Tokens {
            access: response.access_token().secret().clone(),
            refresh: response
                .refresh_token()
                .map(|token| token.secret().clone())
                .filter(|token| !token.is_empty()),
            renew_at: life
                .and_then(|life| Timestamp::now().checked_add(life - MAX_MARGIN.min(life / 10)).ok()),
        };
        tokens.header().context("the token endpoint's answer is not valid")?;
        Ok(tokens)
    }
}

/// The library's HTTP client, for one checked address.
struct Sender<'a>(&'a Endpoints, Url);

impl<'c> AsyncHttpClient<'c> for Sender<'_> {
    type Error = io::Error;
    type Future = BoxFuture<'c, io::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(send(self.0, &self.1, request))
    }
}

/// Mends two slips that the official clients put up with: an error with status 200, and `expires_in` in quotes.
async fn send(endpoints: &Endpoints, url: &Url, request: HttpRequest) -> io::Result<HttpResponse> {
    let response = endpoints.send(url, request).await.map_err(io::Error::other)?;
    let mut body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let (status, is_error) = (response.status(), body["error"].is_string());
    // The words of a server that is failing must not end a login.
    if !status.is_success() && !(is_error && status.is_client_error()) {
        return Err(io::Error::other(format!("the authorization server answered HTTP {status}")));
    }
    if let Some(seconds) = body["expires_in"].as_str().and_then(|text| text.parse::<u64>().ok()) {
        body["expires_in"] = seconds.into();
    }
    let mut mended = HttpResponse::new(body.to_string().into_bytes());
    *mended.status_mut() = if is_error { StatusCode::BAD_REQUEST } else { StatusCode::OK };
    Ok(mended)
}
