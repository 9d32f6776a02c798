//! Advice as a part of a config file. It holds names and numbers, and no text of a peer's.

use super::settings::{Advice, Setting};

const WIDTH: usize = 100;

pub(super) fn write(all: &[Advice]) -> String {
    let mut text =
        String::from("# Add these keys to your file, and try it with `sluice replay`.\nservers:\n");
    for Advice { server, notes, settings, .. } in all {
        notes.iter().for_each(|note| text += &comment(2, &format!("{server}: {note}")));
        // In quotes, since a name may be `null` or a number.
        text.extend((!settings.is_empty()).then(|| format!("  \"{server}\":\n")));
        for Setting { key, value, evidence } in settings {
            text += &format!("{}    {key}: {value}\n", comment(4, evidence));
        }
    }
    let budgets: Vec<_> =
        all.iter().filter_map(|advice| Some((&advice.server, advice.budget.as_ref()?))).collect();
    text.extend((!budgets.is_empty()).then_some("budgets:\n"));
    for (server, Setting { key, value, evidence }) in budgets {
        text += &comment(2, evidence);
        text += &format!(
            "  - {{name: {server:.120}-daily, match: {{server: \"{server}\"}}, window: day, {key}: {value}, warnAt: 0.8}}\n"
        );
    }
    text
}

fn comment(indent: usize, text: &str) -> String {
    let mut lines = Vec::<String>::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| line.len() + 1 + word.len() <= WIDTH) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(format!("{:indent$}# {word}", "")),
        }
    }
    lines.join("\n") + "\n"
}
