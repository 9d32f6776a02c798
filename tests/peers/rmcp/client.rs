//! Reads a JSON array of cases on stdin and prints their results.

use std::time::Duration;

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use rmcp::model::*;
use rmcp::service::{RequestContext, RunningService};
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{ClientHandler, ClientLifecycleMode, ClientServiceExt, RoleClient};
use serde::Deserialize;
use serde_json::{Value, json};

const CASE_TIME: Duration = Duration::from_secs(60);
/// Few, since the SDK falls back to legacy if a server takes 10 s to start.
const CONCURRENT_CASES: usize = 2;

type Client = RunningService<RoleClient, User>;

#[derive(Deserialize)]
struct Case {
    url: Option<String>,
    command: Option<Vec<String>>,
    era: Option<String>,
    elicit: Option<ElicitationAction>,
    calls: Vec<Call>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Call {
    Tool { tool: String, arguments: JsonObject },
    Task { task: String, arguments: JsonObject },
    Prompt { prompt: String, arguments: JsonObject },
    Resource { resource: String },
}

struct User {
    action: Option<ElicitationAction>,
    forms: Mutex<Vec<Value>>,
}

pub(crate) async fn run() -> anyhow::Result<()> {
    let cases: Vec<Case> = serde_json::from_reader(std::io::stdin())?;
    let bounded = async |case| tokio::time::timeout(CASE_TIME, converse(case)).await?;
    let results = stream::iter(cases).map(&bounded).buffered(CONCURRENT_CASES);
    let results = results.map(|result| result.unwrap_or_else(|error| json!({"error": format!("{error:#}")})));
    println!("{}", Value::Array(results.collect().await));
    Ok(())
}

async fn converse(case: Case) -> anyhow::Result<Value> {
    let client = connect(&case).await?;
    let version = client.peer_info().map(|server| server.protocol_version.clone());
    let tools: Vec<_> = client.list_all_tools().await?.into_iter().map(|tool| tool.name).collect();
    let mut calls = Vec::new();
    for call in case.calls {
        let failed = |error| json!({"isError": true, "text": format!("{error:#}")});
        calls.push(perform(&client, call).await.unwrap_or_else(failed));
    }
    let forms = client.service().forms.lock().clone();
    client.cancel().await?;
    Ok(json!({"protocolVersion": version, "tools": tools, "calls": calls, "forms": forms}))
}

async fn connect(case: &Case) -> anyhow::Result<Client> {
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    let lifecycle = match case.era.as_deref() {
        Some("modern") => ClientLifecycleMode::Discover { preferred_versions },
        Some("probe") => ClientLifecycleMode::Auto { preferred_versions, legacy_version: None },
        _ => ClientLifecycleMode::Initialize,
    };
    let user = User { action: case.elicit.clone(), forms: Mutex::default() };
    if let Some(url) = &case.url {
        return Ok(user
            .serve_with_lifecycle(StreamableHttpClientTransport::from_uri(url.as_str()), lifecycle)
            .await?);
    }
    let (program, args) =
        case.command.as_deref().and_then(<[_]>::split_first).context("no url or command")?;
    let mut command = tokio::process::Command::new(program);
    command.args(args);
    Ok(user.serve_with_lifecycle(TokioChildProcess::new(command)?, lifecycle).await?)
}

async fn perform(client: &Client, call: Call) -> anyhow::Result<Value> {
    let tool_call = |name, arguments| CallToolRequestParams::new(name).with_arguments(arguments);
    let result = match call {
        Call::Tool { tool, arguments } => json!(client.call_tool(tool_call(tool, arguments)).await?),
        Call::Task { task, arguments } => run_task(client, tool_call(task, arguments)).await?,
        Call::Prompt { prompt, arguments } => {
            let prompt =
                client.get_prompt(GetPromptRequestParams::new(prompt).with_arguments(arguments)).await?;
            json!({"content": prompt.messages.iter().map(|message| &message.content).collect::<Vec<_>>()})
        }
        Call::Resource { resource } => {
            json!({"content": client.read_resource(ReadResourceRequestParams::new(resource)).await?.contents})
        }
    };
    let blocks = result["content"].as_array().into_iter().flatten();
    let text: Vec<_> = blocks.filter_map(|block| block["text"].as_str()).collect();
    Ok(json!({"isError": result["isError"] == true, "text": text.join("\n")}))
}

/// The SDK leaves the polling to its user.
async fn run_task(client: &Client, call: CallToolRequestParams) -> anyhow::Result<Value> {
    let CallToolResponse::Task(CreateTaskResult { task, .. }) = client.call_tool_once(call).await? else {
        bail!("the call did not become a task");
    };
    let mut polls = tokio::time::interval(Duration::from_millis(task.poll_interval_ms.unwrap_or(1000)));
    loop {
        polls.tick().await;
        match client.get_task(GetTaskParams::new(&task.task_id)).await?.task.payload {
            TaskPayload::Working => {}
            TaskPayload::Completed { result } => return Ok(result.into()),
            TaskPayload::InputRequired { input_requests } => {
                let mut responses = InputResponses::new();
                for (key, input) in input_requests {
                    let InputRequest::Elicitation(form) = input else {
                        bail!("the task asked for {input:?}")
                    };
                    responses.insert(key, json!(client.service().fill(&form.params)));
                }
                client.update_task(UpdateTaskParams::new(&task.task_id, responses)).await?;
            }
            other => bail!("the task ended as {other:?}"),
        }
    }
}

impl User {
    fn fill(&self, form: &ElicitRequestParams) -> ElicitResult {
        let form = json!(form);
        self.forms.lock().push(form["message"].clone());
        let result = ElicitResult::new(self.action.clone().unwrap_or(ElicitationAction::Cancel));
        if result.action != ElicitationAction::Accept {
            return result;
        }
        let fields = form["requestedSchema"]["properties"].as_object().into_iter().flatten();
        let booleans = fields.filter(|(_, field)| field["type"] == "boolean");
        result.with_content(booleans.map(|(name, _)| (name, true)).collect())
    }
}

impl ClientHandler for User {
    fn get_info(&self) -> ClientConfig {
        let mut capabilities = ClientCapabilities::builder().enable_tasks().build();
        capabilities.elicitation = self.action.as_ref().map(|_| ElicitationCapability::default());
        ClientConfig::new(capabilities, Implementation::new("rmcp", "1.0.0"))
    }

    async fn create_elicitation(
        &self,
        form: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        Ok(self.fill(&form))
    }
}
