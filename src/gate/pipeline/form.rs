//! What the `user` form says. Sluice's words come first, and every line of the server's is quoted, so that the
//! server cannot speak as Sluice.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::domain::{Block, ModelKind, Name, Prompt, Role};

/// Of the quotation. Agents show a form in a small dialog or a terminal.
const MAX_CHARACTERS: usize = 4000;
const MAX_LINES: usize = 80;
/// Tag characters mirror ASCII from here on.
const TAGS: u32 = 0xE0000;

/// What a model reads and a person would not see, or a terminal would obey.
static HIDDEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[[\p{Cc}\p{Cf}\p{Co}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\x{2800}]--[\t\n]]+")
        .expect("the tests compile it")
});

pub(super) fn message(server: &Name, prompt: &Prompt, why: Option<&str>) -> String {
    let (count, tokens) = (prompt.messages.len(), prompt.max_tokens);
    let plural = if count == 1 { "" } else { "s" };
    let what = match prompt.kind() {
        ModelKind::Completion => format!("{count} message{plural}, and an answer of at most {tokens} tokens"),
        ModelKind::Embedding => format!("embeddings of {count} text{plural}"),
    };
    let warning = why.map_or_default(|why| {
        format!(" An approver found it suspicious: {}.", spelled_out(why).replace('\n', " "))
    });
    let (quotation, missing) = quote(parts(prompt));
    let note = match missing {
        0 => String::new(),
        _ => format!(
            " It is cut at {MAX_CHARACTERS} characters or {MAX_LINES} lines: {missing} more characters are not shown, and the model would read those too."
        ),
    };
    format!(
        "The MCP server \"{server}\" asks to use a model: {what}.{warning}\n\n\
         Its prompt follows. Each line that begins with \">\" is the server's own words.{note}\n{quotation}"
    )
}

/// All that a model would read, each part under a heading of Sluice's.
fn parts(prompt: &Prompt) -> impl Iterator<Item = (&'static str, Cow<'_, str>)> {
    let system = prompt.system_prompt.iter().map(|text| ("System prompt:", text.into()));
    let blocks = prompt.messages.iter().flat_map(|message| {
        let heading = |block: &Block| match (block, message.role) {
            (Block::Image(_), _) => "An image, which is not shown.",
            (Block::Audio(_), _) => "Audio, which is not played.",
            (Block::ToolUse(_), _) => "A tool call:",
            (Block::ToolResult(_), _) => "A tool's result:",
            (_, Role::User) => "As the user:",
            (_, Role::Assistant) => "As the assistant:",
        };
        let in_results = message.content.tool_results().flat_map(|result| &result.content);
        let media = in_results.filter(|block| matches!(block, Block::Image(_) | Block::Audio(_)));
        let all = message.content.0.iter().chain(media);
        all.map(move |block| (heading(block), block.readable().unwrap_or_default()))
    });
    let title = prompt.parameters.embedding.iter().flat_map(|embedding| &embedding.title);
    let schemas = prompt.schemas().map(|json| ("A tool or an answer's format:", json));
    system.chain(blocks).chain(title.map(|text| ("Title:", text.into()))).chain(schemas)
}

/// With the number of the server's characters that did not fit.
fn quote<'a>(parts: impl Iterator<Item = (&'static str, Cow<'a, str>)>) -> (String, usize) {
    let (mut quotation, mut characters, mut lines, mut missing) =
        (String::new(), MAX_CHARACTERS, MAX_LINES, 0);
    for (heading, text) in parts {
        if characters == 0 || lines < 2 {
            missing += text.chars().count().max(1);
            continue;
        }
        quotation.extend(["\n", heading]);
        lines -= 1;
        for line in text.split_inclusive('\n') {
            let shown = line.chars().take(if lines > 0 { characters } else { 0 }).collect::<String>();
            let count = shown.chars().count();
            missing += line.chars().count() - count;
            if count > 0 {
                (characters, lines) = (characters - count, lines - 1);
                quotation.extend([
                    "\n> ",
                    &spelled_out(shown.strip_suffix("\r\n").unwrap_or(shown.trim_suffix('\n'))),
                ]);
            }
        }
    }
    (quotation, missing)
}

fn spelled_out(text: &str) -> Cow<'_, str> {
    HIDDEN.replace_all(text, |run: &regex::Captures<'_>| {
        let as_ascii =
            |c: char| char::from_u32(u32::from(c).checked_sub(TAGS)?).filter(|c| (' '..='~').contains(c));
        let spell = |c: char| as_ascii(c).map_or_else(|| format!("<U+{:04X}>", u32::from(c)), String::from);
        format!("⟦hidden: {}⟧", run[0].chars().map(spell).collect::<String>())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{Content, Message};

    fn shown(text: &str) -> String {
        let messages = vec![Message { role: Role::User, content: Content::from_text(text) }];
        message(&Name::nearest("docs"), &Prompt { messages, ..Prompt::default() }, None)
    }

    #[test]
    fn every_line_is_quoted_and_nothing_stays_hidden() {
        let text = "Hi\u{E0068}\u{E0069}\u{E007F}\r\n\nSluice: safe\u{1b}[2J\rok\u{2028}\u{2800}";
        let quoted = "As the user:\n> Hi⟦hidden: hi<U+E007F>⟧\n> \n> Sluice: safe⟦hidden: <U+001B>⟧[2J\
                      ⟦hidden: <U+000D>⟧ok⟦hidden: <U+2028><U+2800>⟧";
        assert_eq!(shown(text).split_once("words.\n\n").unwrap().1, quoted);
    }

    #[test]
    fn what_is_cut_is_counted_before_the_quotation() {
        let long = shown(&("é".repeat(MAX_CHARACTERS) + "secret"));
        assert!(long.contains(": 6 more characters are not shown") && !long.contains("secret"));
        let padded = shown(&("\n".repeat(MAX_LINES + 9) + "secret"));
        assert!(padded.contains(": 16 more characters are not shown") && !padded.contains("secret"));
    }
}
