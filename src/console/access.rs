//! Who is calling, and what they may do.

use std::sync::Arc;

use anyhow::{Context, ensure};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, StatusCode};
use serde::Serialize;

use super::error::ApiError;
use super::session::{self, Secret};
use crate::config::{self, ConsoleRole, resolve_token};
use crate::domain::{Name, Scope};

const PROXY_TOKEN: &str = "sluice-proxy-token";
/// The user of a token that the console made.
const OWNER: &str = "owner";
const MAX_IDENTITY_LENGTH: usize = 128;

#[derive(Serialize)]
pub(super) struct User {
    pub(super) name: String,
    pub(super) role: ConsoleRole,
    pub(super) namespaces: Option<Vec<Name>>,
    #[serde(skip)]
    pub(super) secret: Option<Secret>,
    #[serde(skip)]
    identity: Option<String>,
}

pub(super) struct Access {
    users: Vec<Arc<User>>,
    proxy: Option<Proxy>,
    pub(super) has_made_token: bool,
    /// Cookies know no ports, and two consoles on one host must not share one.
    pub(super) cookie: String,
}

struct Proxy {
    header: HeaderName,
    secret: Secret,
    role: Option<ConsoleRole>,
}

impl Access {
    pub(super) fn new(keys: &config::Console, made_token: &str) -> anyhow::Result<Self> {
        let mut users: Vec<Arc<User>> = Vec::new();
        for (name, user) in &keys.users {
            let token = user.token.as_ref().map(resolve_token).transpose();
            let token = token.with_context(|| format!("console.users.{name}.token"))?;
            let is_duplicate = |other: &Arc<User>| {
                token.as_ref().is_some_and(|token| other.has_token(token))
                    || user.identity.as_ref().is_some_and(|identity| other.has_identity(identity))
            };
            ensure!(
                !users.iter().any(is_duplicate),
                "console.users.{name}: an earlier user has the same token or identity"
            );
            users.push(Arc::new(User {
                namespaces: user.namespaces.clone(),
                identity: user.identity.clone(),
                ..User::new(name, user.role, token.as_deref())
            }));
        }
        let proxy = keys.identity.as_ref().map(|identity| {
            let secret = Secret::new(&resolve_token(&identity.token).context("console.identity.token")?);
            anyhow::Ok(Proxy { header: identity.header.parse()?, secret, role: identity.role })
        });
        let has_made_token = users.is_empty() && proxy.is_none();
        users.extend(has_made_token.then(|| User::new(OWNER, ConsoleRole::Admin, Some(made_token)).into()));
        Ok(Self {
            users,
            proxy: proxy.transpose()?,
            has_made_token,
            cookie: format!("sluice-{}", keys.listen().port()),
        })
    }

    /// A browser adds cookies, and a proxy its headers, to requests that another site caused. So those
    /// count only beside a header of the page's, which no other origin may send.
    pub(super) fn identify(&self, headers: &HeaderMap) -> Result<Arc<User>, ApiError> {
        let find = |test: &dyn Fn(&User) -> bool| self.users.iter().find(|user| test(user)).cloned();
        let by_token = || {
            let token = bearer(headers)?;
            find(&|user| user.has_token(token))
        };
        let by_cookie = || {
            let session = session::SessionCookie::read(headers, &self.cookie)?;
            find(&|user| user.secret.as_ref().is_some_and(|secret| session.is_signed_by(secret)))
        };
        let by_proxy = || {
            let proxy = self.proxy.as_ref().filter(|_| headers.contains_key(session::PROOF))?;
            only(headers, PROXY_TOKEN).filter(|token| proxy.secret.is(token))?;
            let identity = only(headers, proxy.header.as_str())?;
            (1..=MAX_IDENTITY_LENGTH).contains(&identity.len()).then_some(())?;
            find(&|user| user.has_identity(identity))
                .or_else(|| Some(User::new(identity, proxy.role?, None).into()))
        };
        let user = by_token().or_else(by_cookie).or_else(by_proxy);
        user.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "This needs a valid token."))
    }
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = only(headers, AUTHORIZATION.as_str())?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// With two, a proxy has added its value to the caller's own.
fn only<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

impl User {
    fn new(name: &str, role: ConsoleRole, token: Option<&str>) -> Self {
        Self { name: name.into(), role, namespaces: None, secret: token.map(Secret::new), identity: None }
    }

    pub(super) fn has_token(&self, token: &str) -> bool {
        self.secret.as_ref().is_some_and(|secret| secret.is(token))
    }

    fn has_identity(&self, identity: &str) -> bool {
        self.identity.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(identity))
    }

    /// `None` is every namespace.
    pub(super) fn reaches(&self, namespace: Option<&Name>) -> bool {
        self.namespaces.as_ref().is_none_or(|own| namespace.is_some_and(|namespace| own.contains(namespace)))
    }

    /// A control shows wherever it has an effect.
    pub(super) fn sees(&self, scope: &Scope) -> bool {
        scope.namespace.is_none() || self.reaches(scope.namespace.as_ref())
    }

    pub(super) fn must_be(&self, role: ConsoleRole) -> Result<(), ApiError> {
        (self.role >= role)
            .ok_or_else(|| ApiError::new(StatusCode::FORBIDDEN, format!("This needs the role {role}.")))
    }

    pub(super) fn must_reach(&self, scope: &Scope) -> Result<(), ApiError> {
        match &self.namespaces {
            Some(own) if !self.reaches(scope.namespace.as_ref()) => Err(ApiError::new(
                StatusCode::FORBIDDEN,
                format!("Name one of your namespaces: {}.", own.join(", ")),
            )),
            _ => Ok(()),
        }
    }
}
