//! Approver `user`: a form that the agent shows.

use serde_json::json;

use super::form;
use crate::domain::{Agent, AskError, AskKind, Name, Prompt, Question, Reason, Refusal, Reply, Verdict};
use crate::mcp::json::Object;
use crate::protocol::Decision;

/// `why` is the reason of the approver that escalated it.
pub(super) async fn ask(
    agent: &dyn Agent,
    server: &Name,
    prompt: &Prompt,
    why: Option<&str>,
) -> Result<Decision, Refusal> {
    let form = json!({
        "message": form::message(server, prompt, why),
        "requestedSchema": {
            "type": "object",
            "properties": {"allow": {"type": "boolean", "title": "Allow this request"}},
            "required": ["allow"],
        },
    });
    let reply = match agent.ask(Question { kind: AskKind::Form, params: form.to_string() }).await {
        Ok(Reply(reply)) => reply,
        Err(AskError::Unable | AskError::Refused) => {
            return Err(Refusal::new(
                Reason::NoApprover,
                "it needs the user's approval, and the agent cannot show a form",
            )
            .by("approvers"));
        }
        Err(AskError::Abandoned) => return Ok(Verdict::Deny.into()),
    };
    let reply = Object::or_empty(Some(&reply));
    let accepted = reply.string("action").is_some_and(|action| action == "accept");
    let ticked = reply.object("content").and_then(|content| content.get("allow")) == Some("true");
    Ok(if accepted && ticked { Verdict::Allow } else { Verdict::Deny }.into())
}
