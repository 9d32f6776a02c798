//! Approver `user`: a form that the agent shows.

use serde_json::json;

use crate::domain::{
    Agent, AskError, AskKind, ModelKind, Name, Prompt, Question, Reason, Refusal, Reply, Verdict,
};
use crate::mcp::json::Object;
use crate::protocol::Decision;

/// The form holds no word that the server wrote, so the server cannot argue its case there.
pub(super) async fn ask(
    agent: &dyn Agent,
    server: &Name,
    prompt: &Prompt,
    escalated: bool,
) -> Result<Decision, Refusal> {
    let (count, tokens) = (prompt.messages.len(), prompt.max_tokens);
    let plural = if count == 1 { "" } else { "s" };
    let what = match prompt.kind() {
        ModelKind::Completion => format!("{count} message{plural}, and an answer of at most {tokens} tokens"),
        ModelKind::Embedding => format!("embeddings of {count} text{plural}"),
    };
    let warning = if escalated { " An approver found it suspicious." } else { "" };
    let form = json!({
        "message": format!("The MCP server \"{server}\" asks to use a model: {what}.{warning}"),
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
            ));
        }
        Err(AskError::Abandoned) => return Ok(Verdict::Deny.into()),
    };
    let reply = Object::or_empty(Some(&reply));
    let accepted = reply.string("action").is_some_and(|action| action == "accept");
    let ticked = reply.object("content").and_then(|content| content.get("allow")) == Some("true");
    Ok(if accepted && ticked { Verdict::Allow } else { Verdict::Deny }.into())
}
