//! The browser flow: an authorization code with PKCE. And its undoing.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use oauth2::basic::BasicClient;
use oauth2::{AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, PkceCodeVerifier, Scope};
use url::Url;

use super::callback::Callback;
use super::challenge::Scopes;
use super::discovery::{Discovery, discover, lists, probe};
use super::refresh::{Login, NextLogin};
use super::registration::{Client, client_for_login};
use super::resource::Resource;
use super::store::{LOGIN, NEXT_LOGIN};
use super::tokens::TokenSource;

/// OpenID Connect gives a refresh token only for this scope.
const OFFLINE_ACCESS: &str = "offline_access";

/// A login that waits for the user to open `url`.
pub struct PendingLogin {
    pub url: Url,
    resource: Resource,
    discovery: Discovery,
    client: Client,
    scopes: Scopes,
    callback: Callback,
    state: CsrfToken,
    verifier: PkceCodeVerifier,
}

pub enum Logout {
    NoLogin,
    Revoked,
    /// The tokens are deleted here, but the authorization server still honours them, for this reason.
    Forgotten(String),
}

impl PendingLogin {
    pub async fn begin(resource: Resource) -> anyhow::Result<Self> {
        // Before the user is put to any trouble.
        drop(resource.store.lock().await?);
        let (challenge, noted) =
            (probe(&resource.endpoints).await?, NextLogin::read(&resource).unwrap_or_default());
        let metadata_url = challenge.metadata_url.or(noted.metadata_url);
        let discovery = discover(&resource.endpoints, metadata_url.as_deref()).await?;
        let metadata = &discovery.metadata;
        let endpoint = metadata.authorization_endpoint.clone();
        let endpoint = endpoint.context("the authorization server has no login in the browser")?;
        ensure!(
            lists(&metadata.code_challenge_methods_supported, "S256"),
            "the authorization server does not offer PKCE with S256, which MCP requires"
        );

        let scopes = choose_scopes(&resource, &discovery, challenge.scopes.union(&noted.scopes));
        // Alone, it would take the place of the authorization server's default scopes.
        let is_offline = !scopes.is_empty() && lists(&metadata.scopes_supported, OFFLINE_ACCESS);
        let asked: Scopes = scopes.iter().chain(is_offline.then_some(OFFLINE_ACCESS)).collect();
        let callback = Callback::bind(resource.settings.resolve_redirect_uri()?).await?;
        let client = client_for_login(&resource, metadata, &callback.uri, &asked).await?;

        let (code_challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let library =
            BasicClient::new(ClientId::new(client.id.clone())).set_auth_uri(AuthUrl::new(endpoint)?);
        let mut request = library
            .authorize_url(CsrfToken::new_random)
            .set_pkce_challenge(code_challenge)
            .add_scopes(asked.iter().map(|scope| Scope::new(scope.into())))
            .add_extra_param("redirect_uri", &callback.uri)
            .add_extra_param("resource", &discovery.resource);
        if is_offline {
            request = request.add_extra_param("prompt", "consent");
        }
        let (url, state) = request.url();
        Ok(Self { url, resource, discovery, client, scopes, callback, state, verifier })
    }

    pub fn scopes(&self) -> String {
        self.scopes.to_string()
    }

    /// Waits for the browser, and returns the file that has the tokens.
    pub async fn finish(self) -> anyhow::Result<PathBuf> {
        let Self { resource, discovery, client, scopes, callback, state, verifier, .. } = self;
        let redirect_uri = callback.uri.clone();
        let code = callback.code(state.into_secret(), &discovery.metadata).await?;
        let source = TokenSource::new(discovery, client);
        let tokens = source.for_code(&resource.endpoints, &code, verifier, &redirect_uri).await?;
        let _lock = resource.store.lock().await?;
        if resource.settings.client_id.is_some() {
            resource.remember_issuer(&source.client.id, &source.issuer).await?;
        }
        resource.store.write(LOGIN, &Login { source, scopes, tokens }).await?;
        resource.store.remove(NEXT_LOGIN)?;
        resource.store.path(LOGIN)
    }
}

/// What the server has asked for, or else what it suggests, and all that the last login had.
fn choose_scopes(resource: &Resource, discovery: &Discovery, challenged: Scopes) -> Scopes {
    resource.fixed_scopes().unwrap_or_else(|| {
        let last = Login::read(resource)
            .ok()
            .flatten()
            .filter(|last| last.source.issuer == discovery.metadata.issuer);
        let wanted = if challenged.is_empty() { &discovery.scopes } else { &challenged };
        last.map_or_default(|last| last.scopes).union(wanted)
    })
}

pub async fn log_out(Resource { store, endpoints, .. }: &Resource) -> anyhow::Result<Logout> {
    store.remove(NEXT_LOGIN)?;
    if !store.has(LOGIN) {
        return Ok(Logout::NoLogin);
    }
    // A renewal that is under way would otherwise put the login back.
    let lock = store.lock().await?;
    let login = store.read::<Login>(LOGIN);
    store.remove(LOGIN)?;
    drop(lock);
    let revoked = match login {
        Ok(None) => return Ok(Logout::NoLogin),
        Ok(Some(login)) => login.source.revoke(endpoints, &login.tokens).await,
        Err(error) => Err(error),
    };
    Ok(match revoked {
        Ok(true) => Logout::Revoked,
        Ok(false) => Logout::Forgotten("the authorization server offers no way to".into()),
        Err(error) => Logout::Forgotten(format!("{error:#}")),
    })
}
