//! One level of a JSON object, as slices of its text.

use std::borrow::Cow;

use super::reader::Reader;

/// A new JSON value for a key, or `None` to remove the key.
pub type Edit<'e> = (&'e str, Option<&'e str>);

/// Of one object or array that Sluice looks into. Each takes many times the memory of its shortest text.
pub const MAX_MEMBERS: usize = 16_384;

#[derive(Debug)]
pub struct Object<'a> {
    text: &'a str,
    members: Vec<(Cow<'a, str>, &'a str)>,
}

impl<'a> Object<'a> {
    /// `None` unless `text` is a JSON object of at most `MAX_MEMBERS`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut members = Vec::new();
        Reader::whole(text, |json| {
            json.members(|json, key| {
                let value = json.value().filter(|_| members.len() < MAX_MEMBERS)?;
                members.push((key, value));
                Some(())
            })
        })?;
        Some(Self { text, members })
    }

    /// The object in `text`, or an empty one if there is none.
    pub fn or_empty(text: Option<&'a str>) -> Self {
        text.and_then(Self::parse).unwrap_or(Self { text: "{}", members: Vec::new() })
    }

    pub fn text(&self) -> &'a str {
        self.text
    }

    pub fn members(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.members.iter().map(|(key, value)| (key.as_ref(), *value))
    }

    /// The last of duplicate keys wins, as in JavaScript and Python.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.members.iter().rev().find(|(name, _)| name == key).map(|(_, value)| *value)
    }

    pub fn string(&self, key: &str) -> Option<Cow<'a, str>> {
        string(self.get(key)?)
    }

    pub fn object(&self, key: &str) -> Option<Object<'a>> {
        Object::parse(self.get(key)?)
    }

    /// The text with `edits` applied. Every other member keeps its bytes and its place.
    pub fn with(&self, edits: &[Edit<'_>]) -> String {
        let added: usize = edits.iter().map(|(key, value)| key.len() + value.map_or(0, str::len) + 4).sum();
        let mut edited = String::with_capacity(self.text.len() + added);
        let mut at = self.text.find('{').map_or(0, |brace| brace + 1);
        edited.push_str(&self.text[..at]);
        let mut first = true;
        for (key, old) in self.members() {
            let start = offset(self.text, old);
            let lead = &self.text[at..start];
            at = start + old.len();
            let edit = edits.iter().find(|(name, _)| *name == key);
            let Some(value) = edit.map_or(Some(old), |(_, new)| *new) else { continue };
            let without_comma = lead.trim_start().strip_prefix(',').filter(|_| first);
            edited.push_str(without_comma.unwrap_or(lead));
            edited.push_str(value);
            first = false;
        }
        for (key, value) in edits {
            if let (Some(value), None) = (value, self.get(key)) {
                edited.extend([if first { "" } else { "," }, &quote(key), ":", value]);
                first = false;
            }
        }
        edited.push_str(&self.text[at..]);
        edited
    }
}

/// The text that a JSON string stands for.
pub fn string(json: &str) -> Option<Cow<'_, str>> {
    Reader::whole(json, Reader::string)
}

/// The items of a JSON array of at most `MAX_MEMBERS`.
pub fn items(json: &str) -> Option<Vec<&str>> {
    let mut items = Vec::new();
    Reader::whole(json, |json| {
        json.items(|json| json.value().filter(|_| items.len() < MAX_MEMBERS).map(|item| items.push(item)))
    })?;
    Some(items)
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// An object of these keys and JSON values.
pub fn object<K: AsRef<str>, V: AsRef<str>>(members: impl IntoIterator<Item = (K, V)>) -> String {
    let mut text = String::from("{");
    for (key, value) in members {
        let comma = if text.len() > 1 { "," } else { "" };
        text.extend([comma, &quote(key.as_ref()), ":", value.as_ref()]);
    }
    text + "}"
}

/// Whether some JSON reader would take `key` for `name`. Go and .NET ignore case, Go also folds
/// `ſ` and `K`, and several readers take `input_requests` for `inputRequests`.
pub fn resembles(key: &str, name: &str) -> bool {
    let fold = |c: char| match c {
        'ſ' => 's',
        '\u{212A}' => 'k',
        'ı' | 'İ' => 'i',
        other => other.to_ascii_lowercase(),
    };
    key.chars().filter(|c| !matches!(c, '_' | '-')).map(fold).eq(name.chars().map(fold))
}

/// Where `part`, a slice of `whole`, starts.
pub(super) fn offset(whole: &str, part: &str) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(text: &str, edits: &[Edit<'_>]) -> String {
        Object::parse(text).unwrap().with(edits)
    }

    #[test]
    fn an_edit_keeps_every_other_byte() {
        let text = r#" { "z" : 1.50 , "\u0061":2,"big": 9007199254740993 } "#;
        assert_eq!(edit(text, &[]), text);
        assert_eq!(
            edit(text, &[("a", Some("[]"))]),
            r#" { "z" : 1.50 , "\u0061":[],"big": 9007199254740993 } "#
        );
    }

    #[test]
    fn members_come_and_go_at_either_end() {
        assert_eq!(edit(r#"{"a":1,"b":2}"#, &[("a", None)]), r#"{"b":2}"#);
        assert_eq!(edit(r#"{"a":1,"b":2}"#, &[("b", None)]), r#"{"a":1}"#);
        assert_eq!(edit(r#"{"a":1,"a":2}"#, &[("a", None), ("c", Some("3"))]), r#"{"c":3}"#);
        assert_eq!(edit("{}", &[("c", Some("3")), ("d", Some("4")), ("e", None)]), r#"{"c":3,"d":4}"#);
    }
}
