//! The provider for wiring checks and benchmarks.

use crate::domain::{Answer, Content, Embedding, Prompt, Vector};
use crate::protocol::{Completion, Usage};

const PREFIX: &str = "[echo, not a model] ";
const DIMENSIONS: u32 = 8;
const BYTES_PER_TOKEN: u64 = 4;

/// Repeats the last message, as far as `maxTokens` reaches at four bytes a token.
pub(super) fn complete(prompt: &Prompt) -> Completion {
    if let Some(asked) = &prompt.parameters.embedding {
        return embed(prompt, asked);
    }
    let last = prompt.messages.last().map_or_default(|message| message.content.text());
    let room = usize::try_from(prompt.max_tokens.saturating_mul(BYTES_PER_TOKEN)).unwrap_or(usize::MAX);
    let repeated = &last[..last.floor_char_boundary(room)];
    let tokens = |text: &str| Some((text.len() as u64).div_ceil(BYTES_PER_TOKEN));
    let stop_reason = if repeated.len() < last.len() { "maxTokens" } else { "endTurn" };
    let answer =
        Answer::new(Content::from_text([PREFIX, repeated].concat()), "echo".into(), Some(stop_reason.into()));
    Completion {
        answer,
        usage: Some(Usage {
            input_tokens: tokens(&last),
            output_tokens: tokens(repeated),
            ..Usage::default()
        }),
    }
}

/// Each vector has its text's length in bytes as every number, and so no meaning.
fn embed(prompt: &Prompt, asked: &Embedding) -> Completion {
    let dimensions = asked.dimensions.unwrap_or(DIMENSIONS) as usize;
    let vectors =
        prompt.texts().take(prompt.messages.len()).map(|text| Vector(vec![text.len() as f32; dimensions]));
    let usage = Usage {
        input_tokens: Some(prompt.bytes().div_ceil(BYTES_PER_TOKEN)),
        output_tokens: Some(0),
        ..Usage::default()
    };
    Completion { answer: Answer::of_vectors(vectors.collect(), "echo".into()), usage: Some(usage) }
}
