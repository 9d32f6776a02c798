//! The JSON API, as `docs/console.md` gives it.

mod controls;
mod grants;
mod reports;
mod reviews;

use http::header::SET_COOKIE;
use http::request::Parts;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::access::{User, bearer};
use super::web::{self, Fault, Response};
use super::{Console, session};
use crate::domain::Scope;

type Reply = Result<Response, Fault>;

/// A request whose caller is known.
pub(super) struct Call<'a> {
    pub(super) console: &'a Console,
    pub(super) user: &'a User,
    pub(super) head: &'a Parts,
    pub(super) body: &'a [u8],
}

impl Call<'_> {
    pub(super) async fn route(&self, path: &str) -> Reply {
        match (self.head.method.as_str(), &path.split('/').collect::<Vec<_>>()[..]) {
            ("GET", ["session"]) => reply(self.user),
            ("POST", ["session"]) => self.log_in(),
            ("DELETE", ["session"]) => {
                with_cookie(&json!({}), session::end(&self.console.settings().access.cookie))
            }
            ("GET", ["inbox"]) => self.inbox().await,
            ("GET", ["reviews"]) => self.reviews(),
            ("GET", ["reviews", id]) => self.review(id),
            ("POST", ["reviews", id]) => self.decide(id).await,
            ("GET", ["grants"]) => self.grants().await,
            ("POST", ["grants"]) => self.grant().await,
            ("DELETE", ["grants", id]) => self.revoke(id).await,
            ("GET", ["audit"]) => self.audit().await,
            ("GET", ["usage"]) => self.usage().await,
            ("GET", ["budgets"]) => self.budgets().await,
            ("GET", ["stop"]) => self.stops().await,
            ("PUT", ["stop"]) => self.stop().await,
            ("DELETE", ["stop"]) => self.resume().await,
            ("GET", ["mcp", "servers"]) => self.servers().await,
            ("GET", ["mcp", "servers", name]) => self.server(name).await,
            ("PUT", ["mcp", "servers", name]) => self.set_mode(name).await,
            ("DELETE", ["mcp", "servers", name]) => self.clear_mode(name).await,
            _ => Err(Fault::no_such_path()),
        }
    }

    /// Only for the token itself, or a session could renew itself for ever.
    fn log_in(&self) -> Reply {
        let has_token = bearer(&self.head.headers).is_some_and(|token| self.user.has_token(token));
        let secret = self.user.secret.as_ref().filter(|_| has_token);
        let secret = secret.ok_or_else(|| Fault::invalid("Logging in needs the token."))?;
        let settings = self.console.settings();
        let is_https = settings.url.as_ref().is_some_and(|url| url.scheme() == "https")
            || self.head.headers.get("origin").is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
        let (cookie, proof) = session::begin(secret, &settings.access.cookie, is_https);
        with_cookie(&json!({"csrf": proof}), cookie)
    }

    /// The query and the body together. A scope that was overlooked would mean everything, so it may be
    /// in either, and `finish` refuses any key that is left over.
    fn input(&self) -> Result<Input, Fault> {
        let mut members: Map<String, Value> = match self.body {
            [] => Map::new(),
            body => {
                serde_json::from_slice(body).map_err(|_| Fault::invalid("The body is not a JSON object."))?
            }
        };
        for (key, value) in url::form_urlencoded::parse(self.head.uri.query().unwrap_or_default().as_bytes())
        {
            if members.insert(key.to_string(), value.into()).is_some() {
                return Err(Fault::invalid(format!("`{key}` is given twice.")));
            }
        }
        Ok(Input(members))
    }
}

struct Input(Map<String, Value>);

impl Input {
    /// A query has only text, so `"5"` is a number too.
    fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, Fault> {
        let Some(value) = self.0.remove(key) else { return Ok(None) };
        let unquoted =
            |error| value.as_str().and_then(|text| serde_json::from_str(text).ok()).map(Some).ok_or(error);
        Option::<T>::deserialize(&value)
            .or_else(unquoted)
            .map_err(|error| Fault::invalid(format!("`{key}`: {error}")))
    }

    fn scope(&mut self) -> Result<Scope, Fault> {
        Ok(Scope {
            namespace: self.take("namespace")?,
            agent: self.take("agent")?,
            server: self.take("server")?,
        })
    }

    fn finish(self) -> Result<(), Fault> {
        self.0
            .keys()
            .next()
            .map_or(Ok(()), |key| Err(Fault::invalid(format!("`{key}` is not a key of this call."))))
    }
}

fn reply(body: &impl Serialize) -> Reply {
    Ok(web::json(body))
}

fn list(items: impl IntoIterator<Item: Serialize>, next_cursor: Option<String>) -> Reply {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct List<T> {
        items: Vec<T>,
        next_cursor: Option<String>,
    }
    reply(&List { items: items.into_iter().collect(), next_cursor })
}

fn with_cookie(body: &Value, cookie: String) -> Reply {
    let mut response = web::json(body);
    response.headers_mut().insert(SET_COOKIE, cookie.try_into().map_err(Fault::invalid)?);
    Ok(response)
}
