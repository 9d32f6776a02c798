//! `extraBody`: members for each request to a provider, but none that would undo a rule.

use serde_json::{Map, Value};

use super::fault_list::FaultList;

/// Where Gemini and Ollama have their token cap.
const SECTIONS: [&str; 2] = ["generationConfig", "options"];

/// In lower case and without underscores, since Gemini and Ollama read several spellings of a name.
const PROTECTED: [(&str, &[&str]); 4] = [
    (
        "change how many tokens are written",
        &[
            "maxtokens",
            "maxcompletiontokens",
            "maxoutputtokens",
            "maxnewtokens",
            "numpredict",
            "npredict",
            "n",
            "bestof",
            "candidatecount",
        ],
    ),
    ("change the model", &["model", "models", "fallbacks"]),
    (
        "change the messages",
        &[
            "messages",
            "input",
            "contents",
            "requests",
            "prompt",
            "system",
            "systeminstruction",
            "instructions",
            "tools",
            "conversation",
            "previousresponseid",
            "cachedcontent",
        ],
    ),
    ("change how the answer is delivered or kept", &["stream", "background", "store"]),
];

pub(super) fn check(key: &str, members: &Map<String, Value>, faults: &mut FaultList) {
    for (name, value) in members {
        let (key, folded) = (format!("{key}.{}", name.escape_debug()), fold(name));
        if let Some((effect, _)) = PROTECTED.iter().find(|(_, names)| names.contains(&folded.as_str())) {
            faults.add(&key, format!("is Sluice's to set, since it would {effect}"));
        }
        match (SECTIONS.into_iter().find(|section| fold(section) == folded), value) {
            (None, _) => {}
            (Some(section), Value::Object(inner)) if section == name => check(&key, inner, faults),
            (Some(section), _) => {
                faults.add(&key, format!("holds the token cap, so write it as `{section}: {{...}}`"))
            }
        }
    }
}

/// A member that chooses a tier whose price the catalogue does not have.
pub(super) fn priced_member(members: &Map<String, Value>) -> Option<&String> {
    let is_priced = |name: &str| ["servicetier", "speed", "inferencegeo"].contains(&fold(name).as_str());
    members.iter().find(|(name, value)| is_priced(name) && !value.is_null()).map(|(name, _)| name)
}

fn fold(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}
