//! Provider `mcp`: an MCP server that runs a model, and answers a client's `sampling/createMessage`.

use std::mem::DropGuard;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use http::{HeaderMap, StatusCode};
use tokio::sync::OnceCell;

use crate::config::{self, Model, Template};
use crate::domain::{Parameters, Prompt};
use crate::limits::{Account, Accounts, Capacity, json_cost};
use crate::mcp::json::Object;
use crate::mcp::{Frame, Method, build};
use crate::protocol::{Completion, Failure, FailureKind, Offer, Usage};
use crate::telemetry::spans;
use crate::transport::{ClientSession, Fault, Head, Remote, SessionClient, Upstream, is_session_lost};

const MAX_REPLY_BYTES: usize = 16 << 20;
/// Of all the replies that are arriving at once.
const MAX_HELD_BYTES: usize = 64 << 20;

pub(super) struct ModelServer {
    remote: Remote,
    session: ClientSession,
    first_handshake: OnceCell<()>,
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
            oauth: None,
            is_in_file: false,
        };
        let accounts = Accounts {
            memory: Capacity::new(MAX_HELD_BYTES).open_account(),
            descriptors: Account::unlimited(),
        };
        Ok(Self {
            remote: Remote::new(&remote, MAX_REPLY_BYTES, &accounts)?,
            session: ClientSession::default(),
            first_handshake: OnceCell::new(),
        })
    }

    pub(super) async fn complete(self: Arc<Self>, offer: Offer) -> Result<Completion, Failure> {
        let params = serde_json::to_string(&Prompt {
            parameters: Parameters::default(),
            ..(*offer.job.request).clone()
        })
        .unwrap_or_default();
        let request = build::request(&build::fresh_id(), Method::CreateMessage, &params);
        self.first_handshake.get_or_try_init(|| self.handshake()).await?;
        // Hanging up does not cancel a legacy request, so a job that is withdrawn says so.
        let withdrawal =
            DropGuard::new((self.clone(), build::cancelled(request.raw_id())), |(server, notification)| {
                let cancel =
                    async move { drop(server.exchange(&notification, server.session.headers()).await) };
                tokio::spawn(tokio::time::timeout(Duration::from_secs(2), cancel));
            });
        let reply = self.session.send(&*self, &request).await;
        DropGuard::dismiss(withdrawal);
        let (head, response) = reply?;
        let result = result_of(&head, response.as_ref())?;
        let answer = json_cost::parse(result.as_bytes())
            .ok_or_else(|| Failure::billed(FailureKind::Provider, "the result is not an answer"))?;
        let usage = Object::or_empty(Some(result))
            .get("usage")
            .and_then(|usage| serde_json::from_str::<Usage>(usage).ok());
        Ok(Completion { answer, usage })
    }
}

#[async_trait]
impl SessionClient for ModelServer {
    type Error = Failure;

    async fn exchange(
        &self,
        message: &Frame,
        headers: Arc<HeaderMap>,
    ) -> Result<(Head, Option<Frame>), Failure> {
        let exchange = async {
            let mut reply = self.remote.send(message, &spans::with_parent(&headers)).await?;
            if reply.head.status == StatusCode::BAD_REQUEST && is_session_lost(&self.remote, &headers).await {
                reply.head.status = StatusCode::NOT_FOUND;
            }
            reply.response_to(message).await
        };
        exchange.await.map_err(|fault| match fault {
            Fault::Unreachable(_) => {
                Failure::unbilled(FailureKind::Unreachable, format!("the server {fault}"))
            }
            _ => Failure::billed(FailureKind::Provider, format!("the server {fault}")),
        })
    }

    async fn handshake(&self) -> Result<(), Failure> {
        let unbilled = |failure| Failure { billed: false, ..failure };
        let (head, response) = self.exchange(&build::initialize(), Arc::default()).await.map_err(unbilled)?;
        result_of(&head, response.as_ref()).map_err(unbilled)?;
        self.session.begin(&head, response.as_ref());
        let initialized = build::notification(Method::Initialized, "{}");
        self.exchange(&initialized, self.session.headers()).await.map(drop).map_err(unbilled)
    }
}

/// Only a status or a code is told, since the server's own words may quote the prompt.
fn result_of<'a>(head: &Head, response: Option<&'a Frame>) -> Result<&'a str, Failure> {
    match (response.and_then(Frame::result), response.and_then(Frame::error_code)) {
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
