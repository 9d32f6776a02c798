//! How a peer's prompt or answer is read, and what a prompt may hold.

use std::collections::HashSet;

use serde_json::error::Category;

use super::checks;
use crate::domain::{
    Allow, Answer, Block, Embedding, Message, Prompt, Reason, Refusal, Role, SamplingRules, ToolMode,
};
use crate::limits::json_cost;
use crate::mcp::json::Object;
use crate::mcp::replace_lone_surrogates;

const MAX_BYTES: usize = 4 << 20;

/// The memory that the params will take, or why they are refused unparsed.
pub(super) fn cost(params: &[u8]) -> Result<usize, Refusal> {
    let too_large = |cause| Refusal::new(Reason::TooLarge, cause);
    if params.len() > MAX_BYTES {
        return Err(too_large(format!("it is {} bytes, and the limit is 4 MiB", params.len())));
    }
    json_cost::of(params).map_err(|fault| too_large(format!("it {fault}")))
}

/// For params that have a `cost`.
pub(super) fn read(params: &[u8]) -> Result<Prompt, Refusal> {
    // The parser would check each string's encoding by itself, and far more slowly.
    let text =
        simdutf8::basic::from_utf8(params).map_err(|_| Refusal::new(Reason::Invalid, "it is not UTF-8"))?;
    serde_json::from_str(&replace_lone_surrogates(text))
        .map_err(|error| Refusal::new(Reason::Invalid, diagnose(text, &error)))
}

/// An answer that a peer or a reviewer wrote, held to the limits of a prompt.
pub(super) fn read_answer(json: &str) -> Option<Answer> {
    cost(json.as_bytes()).ok()?;
    serde_json::from_str(&replace_lone_surrogates(json)).ok()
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
        (None, _) => "its values are nested too deeply".into(),
    }
}

/// The prompt within the rules' token cap, or why it is refused.
pub(super) fn check(mut prompt: Prompt, rules: &SamplingRules) -> Result<Prompt, Refusal> {
    if let Some(embedding) = &prompt.parameters.embedding {
        check_embedding(embedding, &prompt.messages).map_err(|cause| Refusal::new(Reason::Invalid, cause))?;
        return Ok(Prompt { messages: prompt.messages, parameters: prompt.parameters, ..Prompt::default() });
    }
    prompt.tools.take_if(|tools| tools.is_empty());
    checks::check_allowed(&needs(&prompt), rules)?;
    let invalid = |cause| Refusal::new(Reason::Invalid, cause);
    for message in &mut prompt.messages {
        check_blocks(message).map_err(|cause| Refusal::new(Reason::Content, cause))?;
    }
    if prompt.messages.is_empty() || prompt.messages.iter().any(|message| message.content.0.is_empty()) {
        return Err(invalid("it has no messages, or a message without content"));
    }
    prompt.max_tokens = checks::capped_tokens(prompt.max_tokens, rules);
    // To some providers, 0 means no limit.
    if prompt.max_tokens == 0 {
        return Err(invalid("`maxTokens` must be at least 1"));
    }
    check_tools(&prompt).and_then(|()| check_balance(&prompt.messages)).map_err(invalid)?;
    Ok(prompt)
}

fn check_embedding(embedding: &Embedding, texts: &[Message]) -> Result<(), String> {
    const MAX_LABEL_BYTES: usize = 1024;
    let is_text = |message: &Message| matches!(message.content.0[..], [Block::Text { .. }]);
    if !(1..=Embedding::MAX_TEXTS).contains(&texts.len()) || !texts.iter().all(is_text) {
        return Err(format!("it must have from 1 to {} texts, and nothing else", Embedding::MAX_TEXTS));
    }
    if embedding.dimensions.is_some_and(|count| !(1..=Embedding::MAX_DIMENSIONS).contains(&(count as usize)))
    {
        return Err(format!("its dimensions must be from 1 to {}", Embedding::MAX_DIMENSIONS));
    }
    // The provider is sent a copy of each for every text.
    let is_short =
        embedding.title.iter().chain(&embedding.task_type).all(|label| label.len() <= MAX_LABEL_BYTES);
    is_short.ok_or_else(|| format!("its title or task type is over {MAX_LABEL_BYTES} bytes"))
}

/// What the prompt has besides text.
pub(super) fn needs(prompt: &Prompt) -> Vec<Allow> {
    let is_needed = |need: &Allow| {
        let mut blocks = prompt.blocks();
        match need {
            Allow::Tools if !prompt.tools().is_empty() || prompt.tool_choice.is_some() => true,
            Allow::Tools => blocks.any(|block| matches!(block, Block::ToolUse(_) | Block::ToolResult(_))),
            Allow::Images => blocks.any(|block| matches!(block, Block::Image(_))),
            Allow::Audio => blocks.any(|block| matches!(block, Block::Audio(_))),
        }
    };
    [Allow::Tools, Allow::Images, Allow::Audio].into_iter().filter(is_needed).collect()
}

fn check_blocks(message: &mut Message) -> Result<(), &'static str> {
    for block in &mut message.content.0 {
        match block {
            Block::Text { .. } | Block::ToolUse(_) => {}
            Block::ToolResult(result) => result.content.iter_mut().try_for_each(|inner| match inner {
                Block::Text { .. } | Block::ResourceLink { .. } => Ok(()),
                Block::Resource { resource } if resource.text.is_some() => Ok(()),
                other => label_media(other),
            })?,
            Block::Image(_) | Block::Audio(_) if message.role == Role::Assistant => {
                return Err("only a user's message may have an image or audio");
            }
            other => label_media(other)?,
        }
    }
    Ok(())
}

/// The server's own label is not trusted: a PDF that passed for an image would cost far more.
fn label_media(block: &mut Block) -> Result<(), &'static str> {
    let (found, media) = match block {
        Block::Image(image) => {
            (image.image_type().ok_or("it has an image that is not PNG, JPEG, GIF or WebP in base64")?, image)
        }
        Block::Audio(audio) => {
            (audio.audio_type().ok_or("it has audio that is not uncompressed WAV or MP3 in base64")?, audio)
        }
        _ => return Err("it has content of a type that Sluice does not pass to a model"),
    };
    media.mime_type = found.into();
    Ok(())
}

fn check_tools(prompt: &Prompt) -> Result<(), &'static str> {
    let tools = prompt.tools();
    if distinct(tools.iter().map(|tool| &tool.name)).is_none() {
        return Err("each of its tools needs a name of its own");
    }
    if tools.iter().any(|tool| tool.input_schema.get("type").is_none_or(|kind| kind != "object")) {
        return Err("a tool's `inputSchema` must have the type `object`");
    }
    if tools.is_empty() && prompt.tool_mode() == ToolMode::Required {
        return Err("it requires a tool call, and offers no tool");
    }
    Ok(())
}

/// The calls of one message are answered by the next, each once, and by nothing else.
fn check_balance(messages: &[Message]) -> Result<(), &'static str> {
    const UNBALANCED: &str = "each `tool_use` needs exactly one `tool_result`, in the next message";
    let mut open = HashSet::new();
    for Message { role, content } in messages {
        let results = distinct(content.tool_results().map(|result| &result.tool_use_id)).ok_or(UNBALANCED)?;
        if results != open {
            return Err(UNBALANCED);
        }
        if !results.is_empty() && (*role != Role::User || results.len() < content.0.len()) {
            return Err("a `tool_result` belongs in a user's message that has nothing else");
        }
        open = distinct(content.tool_uses().map(|call| &call.id))
            .ok_or("each `tool_use` needs an id of its own")?;
        if !open.is_empty() && *role != Role::Assistant {
            return Err("a `tool_use` belongs in an assistant's message");
        }
    }
    open.is_empty().ok_or(UNBALANCED)
}

/// `None` if one is empty or comes twice.
pub(super) fn distinct<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<HashSet<&'a String>> {
    let mut seen = HashSet::new();
    names.all(|name| !name.is_empty() && seen.insert(name)).then_some(seen)
}
