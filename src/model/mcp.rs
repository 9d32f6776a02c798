//! Provider `mcp`: an MCP server that runs a model, and answers a client's `sampling/createMessage`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use http::{HeaderMap, StatusCode};
use tokio::sync::Mutex;

use crate::config::{self, Model, Template};
use crate::mcp::headers::{SESSION, of_session};
use crate::mcp::json::Object;
use crate::mcp::{Frame, Kind, Method, build};
use crate::protocol::{Completion, Failure, FailureKind, Offer, Usage};
use crate::telemetry::spans;
use crate::transport::{Body, Fault, Head, Remote, Upstream};

const MAX_REPLY_BYTES: usize = 16 << 20;

pub(super) struct ModelServer {
    remote: Remote,
    /// The session's headers, once there is one.
    session: Mutex<Option<Arc<HeaderMap>>>,
}

impl ModelServer {
    pub(super) fn new(model: &Model) -> anyhow::Result<Self> {
        let mut headers = model.headers.clone();
        if let Some(key) = &model.api_key {
            headers.insert(
                "authorization".into(),
                Template::literal(format!("Bearer {}", key.resolve().context("apiKey")?.trim())),
            );
        }
        let remote = config::Remote {
            url: model.base_url.clone().context("needs `baseUrl`")?,
            headers,
            token_file: None,
            ca_file: None,
        };
        Ok(Self { remote: Remote::new(&remote, MAX_REPLY_BYTES)?, session: Mutex::default() })
    }

    pub(super) async fn complete(self: Arc<Self>, offer: Offer) -> Result<Completion, Failure> {
        let params = serde_json::to_string(&offer.job.request).unwrap_or_default();
        let request = build::request(&build::fresh_id(), Method::CreateMessage, &params);
        let mut session = self.session(None).await?;
        let mut reply = self.call(&request, &session).await;
        // The server has lost the session, and so has run nothing.
        if session.contains_key(SESSION)
            && reply.as_ref().is_ok_and(|(head, _)| head.status == StatusCode::NOT_FOUND)
        {
            session = self.session(Some(&session)).await?;
            reply = self.call(&request, &session).await;
        }
        let (head, response) = reply?;
        let result = result_of(&head, response.as_ref())?;
        let answer = serde_json::from_str(result)
            .map_err(|_| Failure::billed(FailureKind::Provider, "the result is not an answer"))?;
        let usage = Object::or_empty(Some(result))
            .get("usage")
            .and_then(|usage| serde_json::from_str::<Usage>(usage).ok());
        Ok(Completion { answer, usage })
    }

    async fn session(&self, lost: Option<&Arc<HeaderMap>>) -> Result<Arc<HeaderMap>, Failure> {
        let mut session = self.session.lock().await;
        if let Some(open) = session.as_ref().filter(|open| lost.is_none_or(|lost| !Arc::ptr_eq(lost, open))) {
            return Ok(open.clone());
        }
        let opened = self.handshake().await.map_err(|failure| Failure { billed: false, ..failure })?;
        Ok(session.insert(opened.into()).clone())
    }

    async fn handshake(&self) -> Result<HeaderMap, Failure> {
        let (head, response) = self.exchange(&build::initialize(), &HeaderMap::new()).await?;
        result_of(&head, response.as_ref())?;
        let headers = response.map_or_default(|result| of_session(head.headers.get(SESSION), &result));
        self.exchange(&build::notification(Method::Initialized, "{}"), &headers).await?;
        Ok(headers)
    }

    /// Hanging up does not cancel a legacy request, so a job that is withdrawn says so.
    async fn call(
        self: &Arc<Self>,
        request: &Frame,
        session: &Arc<HeaderMap>,
    ) -> Result<(Head, Option<Frame>), Failure> {
        let (finished, ended) = tokio::sync::oneshot::channel::<()>();
        let (server, headers, cancellation) =
            (self.clone(), session.clone(), build::cancelled(request.raw_id()));
        tokio::spawn(async move {
            if ended.await.is_err() {
                let _ =
                    tokio::time::timeout(Duration::from_secs(2), server.remote.send(&cancellation, &headers))
                        .await;
            }
        });
        let reply = self.exchange(request, session).await;
        let _ = finished.send(());
        reply
    }

    async fn exchange(&self, message: &Frame, headers: &HeaderMap) -> Result<(Head, Option<Frame>), Failure> {
        let failed = |fault: Fault| match fault {
            Fault::Unreachable(_) => {
                Failure::unbilled(FailureKind::Unreachable, format!("the server {fault}"))
            }
            _ => Failure::billed(FailureKind::Provider, format!("the server {fault}")),
        };
        let reply = self.remote.send(message, &spans::with_parent(headers)).await.map_err(failed)?;
        let mut response = None;
        match reply.body {
            Body::Whole(frame) => response = Some(frame),
            Body::Events(mut events) => {
                while let Some(event) = events.next().await {
                    response = event.map_err(failed)?.frame.filter(Frame::is_response);
                    if response.is_some() {
                        break;
                    }
                }
            }
            Body::Empty | Body::Rejected(_) => {}
        }
        Ok((reply.head, response))
    }
}

/// Only a status or a code is told, since the server's own words may quote the prompt.
fn result_of<'a>(head: &Head, response: Option<&'a Frame>) -> Result<&'a str, Failure> {
    match (
        response.filter(|response| response.kind() == Kind::Result).and_then(Frame::body),
        response.and_then(Frame::error_code),
    ) {
        (Some(result), _) => Ok(result),
        _ if head.status.is_client_error() => {
            Err(Failure::unbilled(FailureKind::BadRequest, format!("HTTP {}", head.status)))
        }
        (None, Some(crate::mcp::code::METHOD_NOT_FOUND)) => {
            Err(Failure::unbilled(FailureKind::UnknownModel, "the server runs no model"))
        }
        (None, Some(code)) => Err(Failure::billed(FailureKind::Provider, format!("JSON-RPC error {code}"))),
        (None, None) => {
            Err(Failure::billed(FailureKind::Provider, format!("HTTP {}, with no response", head.status)))
        }
    }
}
