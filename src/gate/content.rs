//! What a prompt and an answer may hold.

use serde_json::error::Category;

use crate::config::Rules;
use crate::mcp::json::Object;
use crate::sampling::{Answer, Block, Content, Message, Prompt, Reason, Refusal, Role};

const MAX_BYTES: usize = 4 << 20;

pub(super) fn read(params: &str) -> Result<Prompt, Refusal> {
    if params.len() > MAX_BYTES {
        return Err(Refusal::new(
            Reason::TooLarge,
            format!("it is {} bytes, and the limit is 4 MiB", params.len()),
        ));
    }
    serde_json::from_str(params).map_err(|error| Refusal::new(Reason::Invalid, diagnose(params, &error)))
}

/// The parser's own message may quote the prompt.
fn diagnose(params: &str, error: &serde_json::Error) -> String {
    let members = Object::or_empty(Some(params));
    let missing = ["messages", "maxTokens"]
        .into_iter()
        .find(|key| members.get(key).is_none_or(|value| value == "null"));
    match (missing, error.classify()) {
        (Some(key), _) => format!("it has no `{key}`"),
        (None, Category::Data) => {
            format!(
                "the value that ends at line {}, column {} of its params is not what MCP allows there",
                error.line(),
                error.column()
            )
        }
        (None, _) => "its text has half of a surrogate pair, or its values are nested too deeply".into(),
    }
}

/// The prompt within the rules' token cap, or why it is refused.
pub(super) fn check(mut prompt: Prompt, rules: &Rules) -> Result<Prompt, Refusal> {
    let blocks = || prompt.messages.iter().flat_map(|Message { content, .. }| &content.0);
    let offers_tools =
        prompt.tools.take().is_some_and(|tools| !tools.is_empty()) || prompt.tool_choice.is_some();
    if offers_tools || blocks().any(|block| matches!(block, Block::ToolUse | Block::ToolResult)) {
        return Err(Refusal::new(Reason::Tools, "this server may not use tools in sampling"));
    }
    if let Some(block) = blocks().find(|block| !matches!(block, Block::Text { .. })) {
        let kind = match block {
            Block::Image => "an image",
            Block::Audio => "audio",
            _ => "content of an unknown type",
        };
        return Err(Refusal::new(
            Reason::Content,
            format!("it has {kind}, and this server may send only text"),
        ));
    }
    if prompt.messages.is_empty() || prompt.messages.iter().any(|message| message.content.0.is_empty()) {
        return Err(Refusal::new(Reason::Invalid, "it has no messages, or a message without content"));
    }
    if prompt.max_tokens == 0 {
        return Err(Refusal::new(Reason::Invalid, "`maxTokens` must be at least 1"));
    }
    prompt.max_tokens = prompt.max_tokens.min(rules.max_tokens.into());
    Ok(prompt)
}

/// The answer as one block of text, or `None` if it has anything else.
pub(super) fn check_answer(answer: Answer) -> Option<Answer> {
    let is_text = answer.content.0.iter().all(|block| matches!(block, Block::Text { .. }));
    is_text.then(|| Answer {
        role: Role::Assistant,
        content: Content::from_text(answer.content.text()),
        ..answer
    })
}
