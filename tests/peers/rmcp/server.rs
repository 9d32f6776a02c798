//! What the server offers, on either transport.

use rmcp::model::*;
use rmcp::service::RequestContext;
use rmcp::task_manager::{TaskManager, TaskOptions};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpService, stdio};
use rmcp::{RoleServer, ServerHandler, ServiceExt};
use serde_json::json;

use crate::asking::{Question, Round};

type Context = RequestContext<RoleServer>;

#[derive(Clone, Default)]
struct Server {
    tasks: TaskManager,
}

pub(crate) async fn on_stdio() -> anyhow::Result<()> {
    Server::default().serve(stdio()).await?.waiting().await?;
    Ok(())
}

pub(crate) async fn on_http() -> anyhow::Result<()> {
    let server = Server::default();
    let service: StreamableHttpService<_, LocalSessionManager> =
        StreamableHttpService::new(move || Ok(server.clone()), Default::default(), Default::default());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("listening http://{}/mcp", listener.local_addr()?);
    Ok(axum::serve(listener, axum::Router::new().route_service("/mcp", service)).await?)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let offers = ServerCapabilities::builder().enable_tools().enable_prompts().enable_resources();
        ServerConfig::new(offers.enable_tasks().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |name| Tool::new(name, name, object(json!({"type": "object", "properties": {}})));
        Ok(ListToolsResult::with_all_items(
            ["echo", "ask", "confirm_and_ask", "ask_in_task"].map(tool).into(),
        ))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let complete = |text: String| CallToolResult::success(vec![ContentBlock::text(text)]).into();
        if call.name == "echo" {
            return Ok(complete(json!(call.arguments)["text"].as_str().unwrap_or_default().into()));
        }
        let mut question = question(call.arguments)?;
        if call.name == "ask_in_task" {
            let options = TaskOptions::new().with_poll_interval_ms(50);
            let task = self.tasks.spawn(options, |task| Box::pin(question.ask_in_task(task)));
            return Ok(CallToolResponse::Task(CreateTaskResult::new(task)));
        }
        question.confirm = call.name == "confirm_and_ask";
        let reply = question.ask(Round(call.input_responses, call.request_state), &context).await?;
        Ok(reply.into_response(complete))
    }

    async fn get_prompt(
        &self,
        get: GetPromptRequestParams,
        context: Context,
    ) -> Result<GetPromptResponse, ErrorData> {
        let reply =
            question(get.arguments)?.ask(Round(get.input_responses, get.request_state), &context).await?;
        Ok(reply.into_response(|text| {
            GetPromptResult::new(vec![PromptMessage::new_text(Role::User, text)]).into()
        }))
    }

    async fn read_resource(
        &self,
        read: ReadResourceRequestParams,
        context: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let round = Round(read.input_responses, read.request_state);
        let reply = Question::once("Summarise the note").ask(round, &context).await?;
        Ok(reply.into_response(|text| {
            ReadResourceResult::new(vec![ResourceContents::text(text, read.uri)]).into()
        }))
    }

    async fn get_task(&self, get: GetTaskParams, _: Context) -> Result<GetTaskResult, ErrorData> {
        self.tasks.get_task(&get.task_id).map(GetTaskResult::new)
    }

    async fn update_task(&self, update: UpdateTaskParams, _: Context) -> Result<(), ErrorData> {
        self.tasks.update_task(&update.task_id, update.input_responses)
    }

    async fn cancel_task(&self, cancel: CancelTaskParams, _: Context) -> Result<(), ErrorData> {
        self.tasks.cancel_task(&cancel.task_id)
    }
}

fn question(arguments: Option<JsonObject>) -> Result<Question, ErrorData> {
    serde_json::from_value(json!(arguments))
        .map_err(|error| ErrorData::invalid_params(error.to_string(), None))
}
