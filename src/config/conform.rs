//! Holds a YAML tree to the file's JSON Schema. Serde alone would stop at the first fault, and would
//! reject `Auto` and `"5"`. This notes every fault, and gives serde only clean values.

use serde_json::{Map, Value as Json};
use serde_saphyr::Spanned;

use super::fault_list::FaultList;
use super::yaml::{self, Node, Value};
use super::{hints, values};

pub(super) struct Conform<'a> {
    pub(super) source: &'a str,
    /// The schema of the whole file.
    pub(super) root: &'a Json,
    pub(super) faults: &'a mut FaultList,
}

impl Conform<'_> {
    /// `None` if the value has a fault.
    pub(super) fn value(&mut self, key: &str, node: &Node, schema: &Json) -> Option<Json> {
        if *schema == true {
            return Some(yaml::to_json(node, self.source));
        }
        let schema = choice_for(&node.value, schema);
        let kind = schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or("string");
        let read = match (kind, &node.value) {
            ("object", Value::Map(entries)) => return self.object(key, entries, schema),
            ("object", Value::Null) => return self.object(key, &[], schema),
            ("object", _) => Err(format!("expected keys and values, as in {}", hints::example(schema))),
            ("array", Value::List(items)) if items.is_empty() && schema["minItems"] == 1 => {
                Err("is an empty list, which matches nothing".into())
            }
            ("array", Value::List(items)) => return self.list(key, items, &schema["items"]),
            ("array", _) if is_section(&schema["items"]) => {
                Err(format!("expected a list, as in [{}]", hints::example(&schema["items"])))
            }
            ("array", _) => Err("expected a list, as in [a, b]".into()),
            (_, Value::Null) => Err("has no value".into()),
            _ => yaml::text(node, self.source)
                .ok_or_else(|| "expected a single value; put text with `: ` or `{` in quotes".into())
                .and_then(|text| check_dollar(key, text, schema).and(scalar(text, kind, schema))),
        };
        read.map_err(|fault| self.faults.add(key, fault)).ok()
    }

    fn object(&mut self, key: &str, entries: &[(Spanned<String>, Node)], schema: &Json) -> Option<Json> {
        let mut object = Map::new();
        for (name, node) in entries {
            let child = join(key, &name.value);
            self.faults.locate(&child, name.referenced.line());
            match member_schema(&name.value, schema, self.root) {
                // An empty section is as good as none. An empty setting is more likely a slip.
                Ok(member) if matches!(node.value, Value::Null) && is_section(member) && key.is_empty() => {}
                Ok(member) => {
                    object.extend(self.value(&child, node, member).map(|value| (name.value.clone(), value)))
                }
                Err(fault) => self.faults.add(&child, fault),
            }
        }
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str);
        let missing: Vec<_> = required.filter(|name| !object.contains_key(*name)).collect();
        for name in &missing {
            if !self.faults.was_written(&join(key, name)) {
                self.faults.add(key, format!("needs `{name}`"));
            }
        }
        missing.is_empty().then_some(Json::Object(object))
    }

    fn list(&mut self, key: &str, items: &[Node], schema: &Json) -> Option<Json> {
        let read = |(index, node): (usize, &Node)| {
            let child = format!("{key}.{index}");
            self.faults.locate(&child, node.referenced.line());
            self.value(&child, node, schema)
        };
        let items: Vec<_> = items.iter().enumerate().map(read).collect();
        // A section with a fault leaves a gap, so that the others are still checked, at their own lines.
        let gap = is_section(schema).then_some(Json::Null);
        items.into_iter().map(|item| item.or(gap.clone())).collect()
    }
}

/// Where a key takes a single value, a list or a section, what is written decides.
fn choice_for<'s>(written: &Value, schema: &'s Json) -> &'s Json {
    let Some(choices) = schema["anyOf"].as_array() else { return schema };
    let is_written = |choice: &&Json| match written {
        Value::Map(_) => choice["type"] == "object",
        Value::List(_) => choice["type"] == "array",
        _ => false,
    };
    choices.iter().find(is_written).or(choices.first()).map_or(schema, |choice| choice_for(written, choice))
}

fn join(key: &str, name: &str) -> String {
    format!("{key}{}{}", if key.is_empty() { "" } else { "." }, name.escape_debug())
}

fn is_section(schema: &Json) -> bool {
    matches!(schema["type"].as_str(), Some("object" | "array"))
}

fn member_schema<'s>(name: &str, schema: &'s Json, root: &Json) -> Result<&'s Json, String> {
    if let Some(known) = schema["properties"].as_object() {
        return known.get(name).ok_or_else(|| format!("unknown key; {}", hints::for_key(name, known, root)));
    }
    // The only pattern for keys is that of names.
    match schema["patternProperties"].as_object().and_then(|patterns| patterns.values().next()) {
        Some(member) => values::check("name", name).map(|()| member),
        None => Ok(&schema["additionalProperties"]),
    }
}

/// `$TOKEN` would be taken as it is, and so be a token that anyone can guess. Only an argument may be
/// meant for a shell. The message quotes nothing, in case it is a real password.
fn check_dollar(key: &str, text: &str, schema: &Json) -> Result<(), String> {
    let is_variable = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'))
    };
    let last_word = text.rsplit(' ').next().and_then(|word| word.strip_prefix('$'));
    match schema["format"] == "template" && !key.contains(".args.") && last_word.is_some_and(is_variable) {
        true => Err("has `$VAR`, which Sluice does not expand; write `${VAR}`".into()),
        false => Ok(()),
    }
}

fn scalar(text: &str, kind: &str, schema: &Json) -> Result<Json, String> {
    let word = text.trim().to_lowercase();
    if let Some(choices) = schema["enum"].as_array() {
        let choices = || choices.iter().filter_map(Json::as_str);
        // YAML 1.1 tools rewrite `off` as `false`, and `on` as `true`.
        let means = |choice: &&str| {
            choice.eq_ignore_ascii_case(&word)
                || boolean(choice).is_some_and(|switch| boolean(&word) == Some(switch))
        };
        let fault = || format!("{text:?} is not one of: {}", choices().collect::<Vec<_>>().join(", "));
        return choices().find(means).map(Json::from).ok_or_else(fault);
    }
    match kind {
        "boolean" => {
            boolean(&word).map(Json::from).ok_or_else(|| format!("{text:?} is neither true nor false"))
        }
        "integer" | "number" => number(&word, kind == "integer", schema),
        _ => values::check(schema["format"].as_str().unwrap_or_default(), text).map(|()| text.into()),
    }
}

fn boolean(word: &str) -> Option<bool> {
    match word {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

fn number(word: &str, whole: bool, schema: &Json) -> Result<Json, String> {
    let number = word.replace('_', "").parse::<f64>().ok().filter(|number| number.is_finite());
    let number = number.ok_or_else(|| format!("{word:?} is not a number; write it as in 1500 or 0.25"))?;
    let widest = if schema["format"] == "uint32" { u32::MAX.into() } else { 1e15 };
    let (least, most) =
        (schema["minimum"].as_f64().unwrap_or(0.0), schema["maximum"].as_f64().unwrap_or(widest));
    match word.split_once('.') {
        // `2.000` is two, or two thousand.
        Some((_, digits)) if whole && (digits.len() == 3 || number.fract() != 0.0) => {
            Err(format!("{word} is not a plain whole number"))
        }
        _ if number < least => Err(format!("must be at least {least}")),
        _ if number > most => Err(format!("must be at most {most}")),
        _ if whole => Ok((number as u64).into()),
        _ => Ok(number.into()),
    }
}
