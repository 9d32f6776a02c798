//! What the server asks of its client, and how it reports the answers.

use rmcp::model::*;
use rmcp::service::RequestContext;
use rmcp::task_manager::{TaskContext, TaskExit};
use rmcp::{Peer, RoleServer, ServiceError};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
pub(crate) struct Question {
    prompt: String,
    times: Option<usize>,
    #[serde(skip)]
    pub(crate) confirm: bool,
}

/// What a modern client brings back when it retries.
pub(crate) struct Round(pub(crate) Option<InputResponses>, pub(crate) Option<String>);

pub(crate) enum Reply {
    Lines(Vec<String>),
    NeedsInput(InputRequiredResult),
}

impl Reply {
    pub(crate) fn into_response<R: From<InputRequiredResult>>(self, complete: impl FnOnce(String) -> R) -> R {
        match self {
            Self::Lines(lines) => complete(lines.join("\n")),
            Self::NeedsInput(result) => result.into(),
        }
    }
}

impl Question {
    pub(crate) fn once(prompt: &str) -> Self {
        Self { prompt: prompt.into(), times: None, confirm: false }
    }

    pub(crate) async fn ask(
        &self,
        round: Round,
        call: &RequestContext<RoleServer>,
    ) -> Result<Reply, ErrorData> {
        let reply = match call.protocol_version() == Some(ProtocolVersion::V_2026_07_28) {
            true => self.ask_in_rounds(round),
            false => self.ask_by_push(&call.peer).await,
        };
        reply.map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    pub(crate) async fn ask_in_task(self, task: TaskContext) -> Result<CallToolResult, TaskExit> {
        let answer = task.request_input("answer", self.completion_input()).await?;
        Ok(CallToolResult::success(vec![ContentBlock::text(answer_line(&answer))]))
    }

    async fn ask_by_push(&self, client: &Peer<RoleServer>) -> anyhow::Result<Reply> {
        let mut lines = Vec::new();
        if self.confirm {
            lines.push(json!(client.create_elicitation(form()?).await?.action).to_string());
        }
        for _ in 0..self.times.unwrap_or(1) {
            lines.push(match client.create_message(self.completion()).await {
                Ok(answer) => answer_line(&json!(answer)),
                Err(ServiceError::McpError(ErrorData { code, message, data, .. })) => {
                    json!({"code": code, "reason": json!(data)["reason"], "message": message}).to_string()
                }
                Err(error) => return Err(error.into()),
            });
        }
        Ok(Reply::Lines(lines))
    }

    fn ask_in_rounds(&self, Round(responses, state): Round) -> anyhow::Result<Reply> {
        let responses = responses.unwrap_or_default();
        let mut requests = InputRequests::from([("answer".into(), self.completion_input())]);
        if self.confirm {
            if let (Some(form), Some(answer)) = (responses.get("form"), responses.get("answer")) {
                return Ok(Reply::Lines(vec![form["action"].to_string(), answer_line(answer)]));
            }
            requests.insert("form".into(), InputRequest::Elicitation(ElicitRequest::new(form()?)));
            return Ok(Reply::NeedsInput(InputRequiredResult::from_input_requests(requests)));
        }
        let mut lines: Vec<String> = serde_json::from_str(state.as_deref().unwrap_or("[]"))?;
        lines.extend(responses.get("answer").map(answer_line));
        if lines.len() >= self.times.unwrap_or(1) {
            return Ok(Reply::Lines(lines));
        }
        Ok(Reply::NeedsInput(InputRequiredResult::new(Some(requests), Some(json!(lines).to_string()))))
    }

    fn completion(&self) -> CreateMessageRequestParams {
        CreateMessageRequestParams::new(vec![SamplingMessage::user_text(&self.prompt)], 40)
    }

    fn completion_input(&self) -> InputRequest {
        InputRequest::CreateMessage(CreateMessageRequest::new(self.completion()))
    }
}

fn form() -> serde_json::Result<ElicitRequestParams> {
    let schema = json!({"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]});
    serde_json::from_value(json!({"mode": "form", "message": "Go ahead?", "requestedSchema": schema}))
}

fn answer_line(answer: &Value) -> String {
    answer["content"]["text"].to_string()
}
