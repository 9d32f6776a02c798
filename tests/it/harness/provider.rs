//! A scripted model provider, which records what it is sent.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::{serve, within};

#[derive(Clone)]
pub(crate) struct Sent {
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    /// Null if `raw` is not JSON.
    pub(crate) body: Value,
    pub(crate) raw: Bytes,
}

pub(crate) struct Provider {
    pub(crate) url: String,
    sent: Arc<Mutex<Vec<Sent>>>,
    calls: mpsc::UnboundedReceiver<Call>,
}

pub(crate) struct Call {
    pub(crate) sent: Sent,
    response: oneshot::Sender<Response>,
}

impl Provider {
    /// Answers every call at once, in OpenAI's format.
    pub(crate) async fn answering(text: &'static str) -> Self {
        Self::with(move |call| call.answer(text)).await
    }

    /// Answers every call as `script` does.
    pub(crate) async fn with(script: impl Fn(Call) + Send + Sync + 'static) -> Self {
        Self::start(Some(Arc::new(script))).await
    }

    /// Holds each call for the test to answer.
    pub(crate) async fn manual() -> Self {
        Self::start(None).await
    }

    async fn start(script: Option<Arc<dyn Fn(Call) + Send + Sync>>) -> Self {
        let (sent, (to_test, calls)) = (Arc::new(Mutex::new(Vec::new())), mpsc::unbounded_channel());
        let record = sent.clone();
        let handle = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let sent = Sent {
                path: uri.to_string(),
                headers,
                body: serde_json::from_slice(&body).unwrap_or_default(),
                raw: body,
            };
            record.lock().push(sent.clone());
            let (response, given) = oneshot::channel();
            match (Call { sent, response }, &script) {
                (call, Some(script)) => script(call),
                (call, None) => drop(to_test.send(call)),
            }
            given.await.unwrap_or_else(|_| StatusCode::GONE.into_response())
        };
        let router = axum::Router::new().fallback(handle).layer(axum::extract::DefaultBodyLimit::disable());
        Self { url: format!("{}/v1", serve(router).await), sent, calls }
    }

    /// A `models` entry named `small`.
    pub(crate) fn model(&self) -> String {
        format!("small: {{provider: openai, model: small-1, baseUrl: '{}'}}", self.url)
    }

    pub(crate) fn sent(&self) -> Vec<Sent> {
        self.sent.lock().clone()
    }

    pub(crate) async fn next(&mut self) -> Call {
        within("a call to the provider", self.calls.recv()).await.unwrap()
    }
}

impl Sent {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub(crate) fn has(&self, part: &str) -> bool {
        String::from_utf8_lossy(&self.raw).contains(part)
    }
}

impl Call {
    pub(crate) fn answer(self, text: &str) {
        let choice = json!({"message": {"role": "assistant", "content": text}, "finish_reason": "stop"});
        self.respond(200, json!({"model": "small-1", "choices": [choice], "usage": {"prompt_tokens": 11, "completion_tokens": 7}}));
    }

    pub(crate) fn respond(self, status: u16, body: Value) {
        self.respond_with((StatusCode::from_u16(status).unwrap(), body.to_string()));
    }

    pub(crate) fn respond_with(self, response: impl IntoResponse) {
        let _ = self.response.send(response.into_response());
    }

    /// Waits until Sluice has closed the connection.
    pub(crate) async fn aborted(mut self) {
        within("the model call to be aborted", self.response.closed()).await;
    }
}
