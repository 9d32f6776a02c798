//! What may be repeated of a peer's text, in a terminal, a log or an agent's error.

use crate::telemetry::text::plain;

const MAX_CHARACTERS: usize = 200;
/// A longer word may be a token, in whatever encoding.
const MAX_WORD_BYTES: usize = 24;

pub(super) fn quoted(text: &str) -> String {
    format!("\"{}\"", plain(&text.chars().take(MAX_CHARACTERS).collect::<String>()))
}

/// An OAuth error. Some servers repeat what they were sent in it, so it leaves out `secrets`.
pub(super) fn error(code: &str, description: Option<&str>, secrets: &[&str]) -> String {
    let text = description.map_or_else(|| code.into(), |description| format!("{code}: {description}"));
    let text = secrets
        .iter()
        .filter(|secret| !secret.is_empty())
        .fold(text, |text, secret| text.replace(secret, "…"));
    let is_word = |word: &str| {
        word.len() <= MAX_WORD_BYTES
            || word.bytes().all(|byte| byte.is_ascii_lowercase() || b"_:".contains(&byte))
    };
    quoted(&text.split(' ').map(|word| if is_word(word) { word } else { "…" }).collect::<Vec<_>>().join(" "))
}
