//! A person at the console's API, and a stage that has a console in either form.

use std::ops::{Deref, DerefMut};

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::harness::nats::Nats;
use crate::harness::process::Process;
use crate::harness::sluice::Sluice;
use crate::harness::stage::{HTTP, Stage};
use crate::harness::{eventually, http};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    Embedded,
    OverNats,
}

pub(crate) const FORMS: [Form; 2] = [Form::Embedded, Form::OverNats];

const MODELS: &str =
    "models: {echo: {provider: echo, accepts: [tools, images]}, vectors: {provider: echo, kind: embedding}}";

/// Each user's token follows from the name.
pub(crate) const USERS: &str = "users: {
    dana: {token: dana-0123456789abcdef, role: admin},
    lee: {token: lee-0123456789abcdef, role: approver, namespaces: [support]},
    kim: {token: kim-0123456789abcdef, role: admin, namespaces: [sales]},
    val: {token: val-0123456789abcdef, role: viewer}}";

pub(crate) fn token(user: &str) -> String {
    format!("{user}-0123456789abcdef")
}

pub(crate) fn allow() -> Value {
    json!({"decision": "allow"})
}

/// A legacy session of `support/triage`, with the `echo` model, and dana at its console.
pub(crate) struct ConsoleFixture {
    stage: Stage,
    pub(crate) api: ConsoleApi,
    /// The console's process, over NATS.
    pub(crate) console: Option<Sluice>,
    pub(crate) nats: Option<Nats>,
    _workers: Option<Sluice>,
}

impl ConsoleFixture {
    pub(crate) async fn open(form: Form, rules: &str) -> Self {
        Self::with(form, rules, USERS).await
    }

    /// `keys` are the console's.
    pub(crate) async fn with(form: Form, rules: &str, keys: &str) -> Self {
        let nats = if form == Form::OverNats { Some(Nats::start().await) } else { None };
        let stage =
            Stage::legacy(HTTP, &format!("sampling: approve, {rules}"), &Self::rest(nats.as_ref(), keys))
                .await;
        let (console, _workers) = match nats {
            Some(_) => (
                Some(stage.config.serve(&["console"]).await),
                Some(stage.config.serve(&["model", "screen"]).await),
            ),
            None => (None, None),
        };
        let api = ConsoleApi::at(&console.as_ref().unwrap_or(&stage.sluice).process).await;
        Self { stage, api, console, nats, _workers }
    }

    pub(crate) fn rest(nats: Option<&Nats>, keys: &str) -> String {
        let nats = nats.map_or_default(|nats| format!("nats: {{url: '{}'}}", nats.url));
        format!(
            "namespace: support\nagent: triage\n{nats}\n{MODELS}\nconsole: {{listen: '127.0.0.1:0', {keys}}}"
        )
    }

    /// The process that serves the console.
    pub(crate) fn host(&self) -> &Process {
        &self.console.as_ref().unwrap_or(&self.stage.sluice).process
    }

    /// The next response that the server gets.
    pub(crate) async fn response(&mut self) -> Value {
        self.stage.server.receive().await.json
    }
}

impl Deref for ConsoleFixture {
    type Target = Stage;

    fn deref(&self) -> &Stage {
        &self.stage
    }
}

impl DerefMut for ConsoleFixture {
    fn deref_mut(&mut self) -> &mut Stage {
        &mut self.stage
    }
}

#[derive(Clone)]
pub(crate) struct ConsoleApi {
    pub(crate) url: String,
    pub(crate) token: String,
}

impl ConsoleApi {
    pub(crate) async fn at(process: &Process) -> Self {
        let opened: Value = serde_json::from_str(&process.line_with("the console is open").await).unwrap();
        Self { url: opened["url"].as_str().unwrap().into(), token: token("dana") }
    }

    pub(crate) fn of(&self, user: &str) -> Self {
        Self { url: self.url.clone(), token: token(user) }
    }

    /// With no credentials.
    pub(crate) fn request(&self, method: &str, path: &str) -> RequestBuilder {
        http().request(method.parse::<Method>().unwrap(), format!("{}api/{path}", self.url))
    }

    pub(crate) async fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let body = if body.is_null() { String::new() } else { format!("{body:#}") };
        send(self.request(method, path).bearer_auth(&self.token).body(body)).await
    }

    pub(crate) async fn ok(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, reply) = self.call(method, path, body).await;
        assert_eq!(status, 200, "{method} {path}: {reply}");
        reply
    }

    pub(crate) async fn list(&self, path: &str) -> Vec<Value> {
        self.ok("GET", path, Value::Null).await["items"].as_array().unwrap().clone()
    }

    /// The reviews, once there are just so many.
    pub(crate) async fn waiting(&self, count: usize) -> Vec<Value> {
        let mut reviews = Vec::new();
        eventually(&format!("{count} reviews"), async || {
            reviews = self.list("reviews").await;
            reviews.len() == count
        })
        .await;
        reviews
    }

    pub(crate) async fn next(&self) -> Value {
        self.waiting(1).await.remove(0)
    }

    /// Returns the status.
    pub(crate) async fn decide(&self, review: &Value, decision: Value) -> u16 {
        self.call("POST", &format!("reviews/{}", review["id"].as_str().unwrap()), decision).await.0
    }

    /// The newest row, once there are so many.
    pub(crate) async fn row(&self, count: usize) -> Value {
        let mut rows = Vec::new();
        eventually("a row", async || {
            rows = self.list("audit").await;
            rows.retain(|record| record["event"] == "agent.sampling");
            rows.len() == count
        })
        .await;
        rows.remove(0)
    }
}

pub(crate) async fn send(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}
