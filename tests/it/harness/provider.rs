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
    pub(crate) body: Value,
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
        Self::start(Some(text)).await
    }

    /// Holds each call for the test to answer.
    pub(crate) async fn manual() -> Self {
        Self::start(None).await
    }

    async fn start(answer: Option<&'static str>) -> Self {
        let (sent, (to_test, calls)) = (Arc::new(Mutex::new(Vec::new())), mpsc::unbounded_channel());
        let record = sent.clone();
        let handle = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let sent = Sent { path: uri.to_string(), headers, body: serde_json::from_slice(&body).unwrap() };
            record.lock().push(sent.clone());
            let (response, given) = oneshot::channel();
            match (Call { sent, response }, answer) {
                (call, Some(text)) => call.answer(text),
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
