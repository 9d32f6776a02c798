//! Keeps a peer's text from driving the terminal on which logs and reports are read.

use std::borrow::Cow;

/// What could drive a terminal, or turn the text around it.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn plain(text: &str) -> String {
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// The same JSON, with the characters escaped that JSON itself leaves bare.
pub fn plain_json(json: &str) -> Cow<'_, str> {
    let is_bare = |c: char| c > '~' && is_unsafe(c);
    if !json.contains(is_bare) {
        return json.into();
    }
    json.chars()
        .map(|c| if is_bare(c) { format!("\\u{:04x}", c as u32) } else { c.into() })
        .collect::<String>()
        .into()
}
