//! Gives a proxy's requests to one server their token, and a better one when the server refuses it.
//!
//! Its errors are for the agent, and read on from "the MCP server".

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::challenge::Challenge;
use super::client_credentials::ClientCredentials;
use super::command::login_command;
use super::refresh::{self, Login, NextLogin};
use super::resource::Resource;
use super::store::LOGIN;
use super::text::quoted;
use super::tokens::Tokens;
use crate::config::{self, Config};

/// After the first token: one in place of a token that is refused, and one with more scopes.
const MAX_REPLACEMENTS: u8 = 2;
/// A failure to get a token stands for this long, so that the requests that waited for it do not each try in turn.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Authorizer(Arc<Shared>);

struct Shared {
    resource: Resource,
    /// `None` for a server that is logged in to in the browser.
    client: Option<ClientCredentials>,
    is_configured: bool,
    /// Whether there was a login when last seen, so that a call to a server without one reads no file.
    has_login: AtomicBool,
    /// Held during a renewal. It has the last one's failure.
    renewal: Arc<Mutex<Option<(Instant, String)>>>,
    login_command: String,
}

/// What one request is sent with.
pub struct Token {
    pub header: HeaderValue,
    /// It was issued while this request waited, so another like it would do no better.
    is_new: bool,
    replacements: u8,
}

impl Authorizer {
    /// `None` if the settings give the server a token in another way.
    pub fn new(name: &str, remote: &config::Remote, config: &Config) -> anyhow::Result<Option<Self>> {
        if remote.has_own_token() {
            return Ok(None);
        }
        let resource = Resource::new(remote, config)?;
        let shared = Arc::new(Shared {
            client: ClientCredentials::new(&resource.settings)?,
            is_configured: remote.oauth.is_some(),
            has_login: resource.store.has(LOGIN).into(),
            renewal: Arc::default(),
            login_command: login_command(name, remote, &resource, config),
            resource,
        });
        if shared.client.is_none() {
            tokio::spawn(watch_for_login(Arc::downgrade(&shared)));
        }
        Ok(Some(Self(shared)))
    }

    /// An agent's own token is passed on, unless the server has `oauth`.
    pub fn applies_to(&self, of_agent: &HeaderMap) -> bool {
        self.0.is_configured || !of_agent.contains_key(AUTHORIZATION)
    }

    /// If not, `token` need not be called.
    pub fn has_credentials(&self) -> bool {
        self.0.client.is_some() || self.0.has_login.load(Ordering::Relaxed)
    }

    pub async fn token(&self) -> Result<Option<Token>, String> {
        let held = self.0.held()?;
        let token = held.as_ref().map(|tokens| self.0.token(tokens, false, 0)).transpose()?;
        if held.map_or(self.0.client.is_none(), |tokens| !tokens.is_due()) {
            return Ok(token);
        }
        match self.renew(token.as_ref(), Challenge::default()).await {
            Ok(Some(tokens)) => self.0.token(&tokens, true, 0).map(Some),
            Err(failure) if token.is_none() => Err(failure),
            // It is renewed before it expires, so the server may still take it.
            _ => Ok(token),
        }
    }

    /// A token that is worth another try, after the server has answered `refused` with `challenge`.
    pub async fn replace(&self, refused: Option<Token>, challenge: Challenge) -> Result<Token, String> {
        let shared = &self.0;
        let replacements = refused.as_ref().map_or(0, |token| token.replacements + 1);
        let (held, is_new) = (shared.held()?, refused.as_ref().is_some_and(|token| token.is_new));
        if replacements <= MAX_REPLACEMENTS {
            let other = held.as_ref().map(|tokens| shared.token(tokens, false, replacements)).transpose()?;
            if let Some(other) =
                other.filter(|other| refused.as_ref().is_none_or(|old| old.header != other.header))
            {
                return Ok(other);
            }
            // Only its user can give a login more scopes.
            let may_help =
                if challenge.lacks_scope { shared.client.is_some() } else { held.is_some() && !is_new };
            if may_help && let Some(tokens) = self.renew(refused.as_ref(), challenge.clone()).await? {
                return shared.token(&tokens, true, replacements);
            }
        }
        if shared.client.is_none() {
            let _one_writer = shared.renewal.lock().await;
            NextLogin::note(&shared.resource, &challenge).await;
        }
        Err(shared.advice(refused.is_some(), &challenge))
    }

    async fn renew(&self, old: Option<&Token>, challenge: Challenge) -> Result<Option<Tokens>, String> {
        let mut last_failure = self.0.renewal.clone().lock_owned().await;
        if let Some((_, failure)) = last_failure.as_ref().filter(|(time, _)| time.elapsed() < FAILURE_PAUSE) {
            return Err(failure.clone());
        }
        let (shared, old) = (self.0.clone(), old.map(|token| token.header.clone()));
        // On a task of its own, so that it goes on if the agent cancels its request.
        let renewal = tokio::spawn(async move {
            let renewed = match &shared.client {
                Some(client) => client.renew(&shared.resource, old.as_ref(), &challenge).await,
                None => refresh::renew(&shared.resource, old.as_ref()).await,
            };
            let renewed = renewed.map_err(|error| match shared.client {
                Some(_) => format!("needs an OAuth token, and Sluice got none: {error:#}"),
                None => format!(
                    "has a login that could not be renewed: {error:#}; if that goes on, run `{}`",
                    shared.login_command
                ),
            });
            *last_failure = renewed.as_ref().err().map(|failure| (Instant::now(), failure.clone()));
            renewed
        });
        renewal.await.map_err(|_| "needs an OAuth token, and Sluice is stopping".to_owned())?
    }
}

impl Shared {
    /// A login is read for each request, so that a logout or another proxy's renewal counts at once.
    fn held(&self) -> Result<Option<Tokens>, String> {
        if let Some(client) = &self.client {
            return Ok(client.tokens());
        }
        let login = Login::read(&self.resource).map_err(|error| self.unusable(&error))?;
        self.has_login.store(login.is_some(), Ordering::Relaxed);
        Ok(login.map(|login| login.tokens))
    }

    fn token(&self, tokens: &Tokens, is_new: bool, replacements: u8) -> Result<Token, String> {
        Ok(Token { header: tokens.header().map_err(|error| self.unusable(&error))?, is_new, replacements })
    }

    fn unusable(&self, error: &anyhow::Error) -> String {
        format!("has a login that cannot be used: {error:#}; run `{}`", self.login_command)
    }

    fn advice(&self, had_token: bool, challenge: &Challenge) -> String {
        let run = format!("run `{}` in a terminal, and try again", self.login_command);
        if challenge.lacks_scope {
            let wanted = &challenge.scopes;
            let cause = match wanted.is_empty() {
                true => "needs a scope that Sluice's token lacks".into(),
                false => format!("needs the scope {}", quoted(&wanted.to_string())),
            };
            let is_left_out = self.resource.fixed_scopes().is_some_and(|fixed| !fixed.includes(wanted));
            return match (&self.client, is_left_out) {
                (Some(_), true) => format!("{cause}; add it to `oauth.scopes`"),
                (Some(_), false) => {
                    format!("{cause}, which the authorization server does not give this client")
                }
                (None, true) => format!("{cause}; add it to `oauth.scopes`, then {run}"),
                (None, false) => format!("{cause}; {run}"),
            };
        }
        match self.client {
            Some(_) => "rejected a new token from its own authorization server (HTTP 401)".into(),
            None if had_token => format!("no longer accepts the login; {run}"),
            None if self.is_configured || challenge.metadata_url.is_some() => format!("needs a login; {run}"),
            None => format!(
                "wants credentials (HTTP 401); set a token in its `headers` or `tokenFile` or, if it uses OAuth, {run}"
            ),
        }
    }
}

/// A server that also serves strangers never sends the 401 that would make a proxy look for a login.
async fn watch_for_login(shared: Weak<Shared>) {
    loop {
        sleep(WATCH_INTERVAL).await;
        let Some(shared) = shared.upgrade() else { return };
        shared.has_login.store(shared.resource.store.has(LOGIN), Ordering::Relaxed);
    }
}
