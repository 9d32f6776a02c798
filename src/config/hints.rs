//! What the writer of a faulty file may have meant.

use serde_json::{Map, Value as Json};

/// A hint for a word that is not among `known`: the nearest one, or else all of them.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let word = word.to_lowercase();
    let likeness = |name: &&str| {
        let name = name.to_lowercase();
        let holds_it = if name.len() > 3 && word.contains(&name) { 0.8 } else { 0.0 };
        (strsim::jaro_winkler(&word, &name).max(holds_it) * 100.0) as u32
    };
    match known.iter().copied().max_by_key(likeness) {
        Some(nearest) if likeness(&nearest) >= 75 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("expected one of: {}", known.join(", ")),
        None => "there are none".into(),
    }
}

/// For a key that is not among `known`. Wrong indentation puts a good key in the wrong section.
pub(super) fn for_key(name: &str, known: &Map<String, Json>, root: &Json) -> String {
    let is_nearly_known = known.keys().any(|key| strsim::levenshtein(name, key) == 1);
    let places = sections_with(name, root, "");
    if is_nearly_known || places.is_empty() {
        return suggest(name, known.keys().map(String::as_str));
    }
    let place =
        |path: &String| if path.is_empty() { "at the top level".into() } else { format!("under `{path}`") };
    format!("it belongs {}", places.iter().take(3).map(place).collect::<Vec<_>>().join(" or "))
}

/// The outermost come first.
fn sections_with(name: &str, schema: &Json, path: &str) -> Vec<String> {
    let members =
        schema["properties"].as_object().into_iter().flatten().map(|(key, member)| (key.as_str(), member));
    let by_name = schema["patternProperties"].as_object().into_iter().flat_map(Map::values);
    let by_name = by_name.chain([&schema["additionalProperties"]]).map(|member| ("NAME", member));
    let inner =
        members.chain(by_name).chain([("N", &schema["items"])]).filter(|(_, member)| member.is_object());
    let below = inner.flat_map(|(key, member)| {
        sections_with(name, member, format!("{path}.{key}").trim_start_matches('.'))
    });
    let mut found: Vec<_> =
        schema["properties"].get(name).map(|_| path.to_owned()).into_iter().chain(below).collect();
    found.sort_by_key(|path| path.matches('.').count() + usize::from(!path.is_empty()));
    found
}

/// The shape of a section.
pub(super) fn example(schema: &Json) -> String {
    let first_key =
        || schema["properties"].as_object()?.keys().map(String::as_str).find(|key| *key != "$schema");
    format!("{{{}: ...}}", schema["required"][0].as_str().or_else(first_key).unwrap_or("NAME"))
}
