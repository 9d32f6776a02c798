//! An MCP server that sends a scene's sampling requests, and reports what came back.

use anyhow::{Context as _, bail};
use rmcp::model::*;
use rmcp::service::RequestContext;
use rmcp::transport::StreamableHttpService;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::{Peer, RoleServer, ServerHandler, ServiceError};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::scenes::SCENES;

type Context = RequestContext<RoleServer>;

#[derive(Serialize, Deserialize)]
pub(crate) enum Outcome {
    Answered(String),
    Refused { reason: String, message: String },
}

struct Server;

/// Serves on a free loopback port, and returns the URL.
pub(crate) async fn start() -> anyhow::Result<String> {
    let service: StreamableHttpService<_, LocalSessionManager> =
        StreamableHttpService::new(|| Ok(Server), Default::default(), Default::default());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/mcp", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, axum::Router::new().route_service("/mcp", service)).into_future());
    Ok(url)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_completions().build())
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = json!(call.arguments);
        let report = play(arguments["scene"].as_str().unwrap_or_default(), &context.peer).await;
        Ok(CallToolResult::success(vec![ContentBlock::text(report.map_err(internal)?)]).into())
    }

    /// Completing an argument is not a call, so it gives the server no right to sample.
    async fn complete(
        &self,
        request: CompleteRequestParams,
        context: Context,
    ) -> Result<CompleteResult, ErrorData> {
        let report = play(&request.argument.value, &context.peer).await.map_err(internal)?;
        Ok(CompleteResult::new(CompletionInfo::new(vec![report]).map_err(internal)?))
    }
}

/// The outcomes of the scene with this title, as JSON.
async fn play(title: &str, client: &Peer<RoleServer>) -> anyhow::Result<String> {
    let scene = SCENES.iter().find(|scene| scene.title == title).context("no such scene")?;
    let mut outcomes = Vec::new();
    for params in (scene.requests)() {
        outcomes.push(sample(serde_json::from_value(params)?, client).await?);
    }
    Ok(serde_json::to_string(&outcomes)?)
}

async fn sample(params: CreateMessageRequestParams, client: &Peer<RoleServer>) -> anyhow::Result<Outcome> {
    let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
    // `create_message` would itself hold back some of the requests that Sluice is to refuse.
    match client.send_request(ServerRequest::CreateMessageRequest(CreateMessageRequest::new(params))).await {
        Ok(answer) => Ok(Outcome::Answered(text(&json!(answer)["content"]["text"]))),
        Err(ServiceError::McpError(error)) => {
            Ok(Outcome::Refused { reason: text(&json!(error.data)["reason"]), message: error.message.into() })
        }
        Err(error) => bail!(error),
    }
}

fn internal(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}
