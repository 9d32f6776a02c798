//! What an answer may hold.

use super::content::distinct;
use crate::domain::{Answer, Block, Content, Embedding, Prompt, ToolMode, Vector};

/// The answer as one block of text and any calls that `prompt` invited, or what is wrong with it.
pub(super) fn check_answer(answer: Answer, prompt: &Prompt) -> Result<Answer, &'static str> {
    if let Some(embedding) = &prompt.parameters.embedding {
        return check_vectors(answer, embedding, prompt.messages.len());
    }
    if !answer.content.0.iter().all(|block| matches!(block, Block::Text { .. } | Block::ToolUse(_))) {
        return Err("its answer is not text");
    }
    let most_calls = if prompt.parameters.single_tool_call { 1 } else { usize::MAX };
    let calls: Vec<_> = answer.content.tool_uses().take(most_calls).cloned().collect();
    let offered = if prompt.tool_mode() == ToolMode::None { &[] } else { prompt.tools() };
    if !calls.iter().all(|call| offered.iter().any(|tool| tool.name == call.name)) {
        return Err("it called a tool that was not offered");
    }
    distinct(calls.iter().map(|call| &call.id)).ok_or("its tool calls lack ids of their own")?;
    // A server's loop goes by the stop reason, so that must agree with the content.
    let stop_reason = match answer.stop_reason.as_deref() {
        _ if !calls.is_empty() => Some("toolUse".into()),
        None | Some("endTurn" | "toolUse") if prompt.tool_mode() == ToolMode::Required => {
            return Err("it called no tool, though one was required");
        }
        Some("toolUse") => Some("endTurn".into()),
        _ => answer.stop_reason,
    };
    let text = answer.content.text();
    let json =
        prompt.parameters.response_format.as_ref().and_then(|_| inside_code_fence(&text)).map(String::from);
    Ok(Answer::new(Content::from_reply(json.unwrap_or(text), calls), answer.model, stop_reason))
}

/// A model that is only asked for JSON tends to wrap it in one.
fn inside_code_fence(text: &str) -> Option<&str> {
    let inside = text.trim().strip_prefix("```")?.strip_suffix("```")?;
    Some(inside.trim_start_matches(|c: char| c.is_ascii_alphabetic()).trim())
}

fn check_vectors(answer: Answer, asked: &Embedding, texts: usize) -> Result<Answer, &'static str> {
    let length = answer.embeddings.first().map_or(0, |vector| vector.0.len());
    let is_sound =
        |Vector(numbers): &Vector| numbers.len() == length && numbers.iter().all(|number| number.is_finite());
    if answer.embeddings.len() != texts
        || !(1..=Embedding::MAX_DIMENSIONS).contains(&length)
        || !answer.embeddings.iter().all(is_sound)
    {
        return Err("it did not give one vector for each text");
    }
    if asked.dimensions.is_some_and(|asked| asked as usize != length) {
        return Err("it did not give the dimensions that were asked for");
    }
    Ok(Answer::of_vectors(answer.embeddings, answer.model))
}
