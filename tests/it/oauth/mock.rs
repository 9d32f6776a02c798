//! An MCP server and its authorization server, whose documents and answers a test may change.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use axum::response::{IntoResponse, Redirect, Response};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::RwLock;
use url::{Url, form_urlencoded};

use crate::harness::messages::{done, result, with};
use crate::harness::serve;
use crate::harness::sluice::Config;

pub(super) const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource/mcp";
pub(super) const ISSUER_METADATA: &str = "/.well-known/oauth-authorization-server";

pub(super) struct Mock {
    pub(super) url: String,
    pub(super) issuer: String,
    state: Arc<Mutex<State>>,
    /// The token endpoint answers only while a test does not hold this.
    pub(super) pause: Arc<RwLock<()>>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) resource_metadata: Value,
    pub(super) issuer_metadata: Value,
    /// Members that are added to each token response.
    pub(super) token_members: Value,
    /// In place of the usual answer at a path.
    pub(super) answers: HashMap<&'static str, Box<dyn Fn() -> Response + Send>>,
    /// With the scopes of each.
    pub(super) access_tokens: HashMap<String, String>,
    /// Each works once.
    pub(super) refresh_tokens: HashMap<String, String>,
    pub(super) needed_scope: Option<&'static str>,
    pub(super) serves_strangers: bool,
    pub(super) challenge: String,
    pub(super) seen: Vec<Seen>,
}

#[derive(Clone)]
pub(super) struct Seen {
    pub(super) path: String,
    pub(super) headers: HeaderMap,
    /// Of the query, or else of the form.
    pub(super) parameters: HashMap<String, String>,
    pub(super) json: Value,
}

impl Mock {
    pub(super) async fn start() -> Self {
        let (state, pause) = (Arc::new(Mutex::new(State::default())), Arc::new(RwLock::new(())));
        let shared = (state.clone(), pause.clone());
        let router = axum::Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let parameters =
                form_urlencoded::parse(uri.query().map_or(&*body, str::as_bytes)).into_owned().collect();
            let json = serde_json::from_slice(&body).unwrap_or_default();
            let response =
                shared.0.lock().answer(Seen { path: uri.path().into(), headers, parameters, json });
            if uri.path() == "/token" {
                drop(shared.1.read().await);
            }
            response
        });
        let (origin, issuer) = (serve(router.clone()).await, serve(router).await);
        let mock = Self { url: format!("{origin}/mcp"), issuer, state, pause };
        mock.publish(&origin, &mock.issuer);
        mock
    }

    /// Writes the documents for these origins.
    pub(super) fn publish(&self, origin: &str, issuer: &str) {
        let mut state = self.state();
        state.challenge = format!(r#"resource_metadata="{origin}{RESOURCE_METADATA}""#);
        state.resource_metadata = json!({"resource": format!("{origin}/mcp"), "authorization_servers": [issuer], "scopes_supported": ["read"]});
        state.issuer_metadata = json!({
            "issuer": issuer,
            "authorization_endpoint": format!("{issuer}/authorize"),
            "token_endpoint": format!("{issuer}/token"),
            "registration_endpoint": format!("{issuer}/register"),
            "revocation_endpoint": format!("{issuer}/revoke"),
            "code_challenge_methods_supported": ["S256"],
        });
        state.token_members = json!({});
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// `keys` are those of server `docs`.
    pub(super) fn config(&self, keys: &str) -> Config {
        Config::new(&format!("servers:\n  docs: {{url: '{}', {keys}}}\n", self.url))
    }

    pub(super) fn answer(&self, path: &'static str, response: impl IntoResponse + Clone + Send + 'static) {
        self.state().answers.insert(path, Box::new(move || response.clone().into_response()));
    }

    pub(super) fn seen(&self, path: &str) -> Vec<Seen> {
        self.state().seen.iter().filter(|seen| seen.path == path).cloned().collect()
    }

    /// The values of one parameter, in each request to `path`.
    pub(super) fn sent(&self, path: &str, name: &str) -> Vec<String> {
        self.seen(path).iter().map(|seen| seen.parameters.get(name).cloned().unwrap_or_default()).collect()
    }

    pub(super) fn last_authorization(&self) -> Option<String> {
        Some(self.seen("/mcp").pop()?.headers.get("authorization")?.to_str().unwrap().into())
    }
}

impl State {
    fn answer(&mut self, seen: Seen) -> Response {
        self.seen.push(seen.clone());
        // As a firewall does.
        if !seen.headers.contains_key("user-agent") && seen.path != "/authorize" {
            return StatusCode::FORBIDDEN.into_response();
        }
        if let Some(answer) = self.answers.get(&*seen.path) {
            return answer();
        }
        match &*seen.path {
            "/mcp" => self.mcp(&seen),
            RESOURCE_METADATA => as_json(&self.resource_metadata),
            ISSUER_METADATA => as_json(&self.issuer_metadata),
            "/register" => as_json(&json!({"client_id": "registered"})),
            "/authorize" => {
                let mut back: Url = seen.parameters["redirect_uri"].parse().unwrap();
                let code = format!("code:{}", seen.parameters.get("scope").cloned().unwrap_or_default());
                back.query_pairs_mut()
                    .append_pair("code", &code)
                    .append_pair("state", &seen.parameters["state"]);
                Redirect::to(back.as_str()).into_response()
            }
            "/token" => self.token(&seen.parameters),
            "/revoke" => StatusCode::OK.into_response(),
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    }

    fn mcp(&self, seen: &Seen) -> Response {
        let token =
            seen.headers.get("authorization").map(|value| value.to_str().unwrap().trim_prefix("Bearer "));
        let refuse = |status, more: &str| {
            (status, [("www-authenticate", format!("Bearer {more}{}", self.challenge))]).into_response()
        };
        let scopes: HashSet<_> = match token.and_then(|token| self.access_tokens.get(token)) {
            Some(scopes) => scopes.split(' ').collect(),
            None if self.serves_strangers => HashSet::new(),
            None => return refuse(StatusCode::UNAUTHORIZED, ""),
        };
        match self.needed_scope.filter(|needed| !scopes.contains(needed)) {
            Some(needed) => {
                refuse(StatusCode::FORBIDDEN, &format!(r#"error="insufficient_scope", scope="{needed}", "#))
            }
            None => as_json(&result(seen.json["id"].clone(), done())),
        }
    }

    fn token(&mut self, form: &HashMap<String, String>) -> Response {
        let scopes = match &*form["grant_type"] {
            "authorization_code" => Some(form["code"].trim_prefix("code:").to_owned()),
            "refresh_token" => self.refresh_tokens.remove(&form["refresh_token"]),
            _ => Some(form.get("scope").cloned().unwrap_or_default()),
        };
        let Some(scopes) = scopes else {
            let description = format!("{} is spent", form["refresh_token"]);
            let error = json!({"error": "invalid_grant", "error_description": description});
            return (StatusCode::BAD_REQUEST, as_json(&error)).into_response();
        };
        let [access, refresh] =
            ["access", "refresh"].map(|kind| format!("hidden-{kind}-{}", self.seen.len()));
        self.access_tokens.insert(access.clone(), scopes.clone());
        self.refresh_tokens.insert(refresh.clone(), scopes);
        let tokens = json!({"access_token": access, "refresh_token": refresh, "token_type": "Bearer"});
        as_json(&with(tokens, self.token_members.clone()))
    }
}

fn as_json(body: &Value) -> Response {
    ([("content-type", "application/json")], body.to_string()).into_response()
}
