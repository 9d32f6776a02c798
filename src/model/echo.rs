//! The provider for wiring checks and benchmarks.

use crate::domain::{Answer, Content, Prompt, Role};
use crate::protocol::{Completion, Usage};

const PREFIX: &str = "[echo, not a model] ";
const BYTES_PER_TOKEN: u64 = 4;

/// Repeats the last message, as far as `maxTokens` reaches at four bytes a token.
pub(super) fn complete(prompt: &Prompt) -> Completion {
    let last = prompt.messages.last().map_or_default(|message| message.content.text());
    let room = usize::try_from(prompt.max_tokens.saturating_mul(BYTES_PER_TOKEN)).unwrap_or(usize::MAX);
    let repeated = &last[..last.floor_char_boundary(room)];
    let tokens = |text: &str| Some((text.len() as u64).div_ceil(BYTES_PER_TOKEN));
    let answer = Answer {
        role: Role::Assistant,
        content: Content::from_text([PREFIX, repeated].concat()),
        model: "echo".into(),
        stop_reason: Some(if repeated.len() < last.len() { "maxTokens" } else { "endTurn" }.into()),
    };
    Completion {
        answer,
        usage: Some(Usage {
            input_tokens: tokens(&last),
            output_tokens: tokens(repeated),
            ..Usage::default()
        }),
    }
}
