//! Reads the members of a request at the direct door, and says which one is at fault.
//!
//! A name that a server wrote goes in a refusal's note, which is sent back to it and never recorded.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::domain::{Reason, Refusal};

const MAX_NAME_LENGTH: usize = 64;

pub(super) fn invalid(cause: impl Into<String>) -> Refusal {
    Refusal::new(Reason::Invalid, cause)
}

pub(super) fn naming(name: &str, refusal: Refusal) -> Refusal {
    Refusal { note: Some(format!("`{}`", &name[..name.floor_char_boundary(MAX_NAME_LENGTH)])), ..refusal }
}

pub(super) fn hosted_tool(name: &str) -> Refusal {
    naming(
        name,
        Refusal::new(Reason::Tools, "it has a tool that is not a function, which no rule could govern"),
    )
}

pub(super) fn foreign_content(name: &str) -> Refusal {
    let cause = "it has a file, a URL for the provider to fetch, or other content that Sluice cannot check";
    naming(name, Refusal::new(Reason::Content, cause))
}

/// Refuses any member that is set and not `known`, since it may change the answer or escape a rule.
pub(super) fn check_known(object: &Value, known: &[&[&str]]) -> Result<(), Refusal> {
    let mut members = object.as_object().into_iter().flatten();
    let unknown = members
        .find(|(name, value)| is_set(value) && !known.iter().any(|names| names.contains(&name.as_str())));
    unknown.map_or(Ok(()), |(name, _)| Err(unsupported(name)))
}

pub(super) fn unsupported(name: &str) -> Refusal {
    naming(name, invalid("it has a parameter that Sluice cannot honour or govern"))
}

/// Clients write out their defaults.
pub(super) fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
        Value::Bool(true) => true,
    }
}

/// Moves a member out. It is null if it is missing, or if `object` is none.
pub(super) fn take(object: &mut Value, name: &str) -> Value {
    object.get_mut(name).map_or_default(Value::take)
}

pub(super) fn optional<T: DeserializeOwned>(object: &mut Value, name: &str) -> Result<Option<T>, Refusal> {
    serde_json::from_value(take(object, name))
        .map_err(|_| invalid(format!("its `{name}` has the wrong type or value")))
}

pub(super) fn required<T: DeserializeOwned>(object: &mut Value, name: &str) -> Result<T, Refusal> {
    optional(object, name)?.ok_or_else(|| invalid(format!("it lacks a `{name}`")))
}

/// Clients write a whole number as `100.0` too, and Google's as `"100"`.
pub(super) fn whole(object: &mut Value, name: &str) -> Result<Option<i64>, Refusal> {
    let exact = object[name].as_i64().or_else(|| object[name].as_str()?.parse().ok());
    Ok(if exact.is_some() { exact } else { optional::<f64>(object, name)?.map(|number| number as i64) })
}

/// A penalty of 0 is the default, and some models refuse to be told so.
pub(super) fn nonzero(object: &mut Value, name: &str) -> Result<Option<f64>, Refusal> {
    Ok(optional(object, name)?.filter(|number| *number != 0.0))
}

/// A list, which may be missing, or be written as its one item.
pub(super) fn many(list: Value) -> Vec<Value> {
    match list {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        item => vec![item],
    }
}

pub(super) fn texts(object: &mut Value, name: &str) -> Result<Option<Vec<String>>, Refusal> {
    let list = many(take(object, name));
    let texts =
        serde_json::from_value(list.into()).map_err(|_| invalid(format!("its `{name}` must be text")))?;
    Ok(Some(texts).filter(|texts: &Vec<String>| !texts.is_empty()))
}

/// The `type` member, or `default` where there is none.
pub(super) fn type_of(object: &Value, default: &str) -> String {
    object["type"].as_str().unwrap_or(default).into()
}

pub(super) fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |mut joined, word| {
        let mut letters = word.chars();
        joined.extend(letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters));
        joined
    })
}

/// Google's API takes each name in two spellings. Those inside a caller's own JSON stay as they are.
pub(super) fn to_camel_case(value: &mut Value) {
    const CALLERS_OWN: [&str; 7] = [
        "args",
        "response",
        "parameters",
        "parametersJsonSchema",
        "responseSchema",
        "responseJsonSchema",
        "labels",
    ];
    match value {
        Value::Array(items) => items.iter_mut().for_each(to_camel_case),
        Value::Object(members) => {
            if members.keys().any(|name| name.contains('_')) {
                *members = std::mem::take(members)
                    .into_iter()
                    .map(|(name, value)| (camel_case(&name), value))
                    .collect();
            }
            let others = members.iter_mut().filter(|(name, _)| !CALLERS_OWN.contains(&name.as_str()));
            others.for_each(|(_, value)| to_camel_case(value));
        }
        _ => {}
    }
}
