//! Helpers for the JSON that providers take and give.

use serde_json::{Map, Value};

/// An object of these members, which are moved where `json!` would copy them.
macro_rules! object {
    ($($name:literal: $value:expr),* $(,)?) => {
        serde_json::Value::from_iter([$(($name, serde_json::Value::from($value))),*])
    };
}
pub(super) use object;

/// Leaves out the members that are null or an empty list, which some endpoints refuse. It goes no
/// deeper, since a tool's schema and arguments must stay as they are.
pub(super) fn compact(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty()));
    }
    object
}

/// Merges objects at every depth. A null removes its member, and any other value replaces it.
pub fn merge(target: &mut Value, patch: &Value) {
    let Some(members) = patch.as_object() else { return patch.clone_into(target) };
    if !target.is_object() {
        *target = Value::Object(Map::new());
    }
    for (name, value) in members {
        match (value, target.as_object_mut()) {
            (Value::Null, Some(own)) => drop(own.shift_remove(name)),
            _ => merge(&mut target[name], value),
        }
    }
}

/// The items of a list that may be missing.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn list<T>(items: &[T], encode: impl FnMut(&T) -> Value) -> Vec<Value> {
    items.iter().map(encode).collect()
}

/// The `text` members of `parts`, as one.
pub(super) fn joined<'a>(parts: impl Iterator<Item = &'a Value>) -> String {
    parts.filter_map(|part| part["text"].as_str()).collect()
}

/// The counts that are there, added up.
pub(super) fn sum<const N: usize>(counts: [&Value; N]) -> Option<u64> {
    counts.into_iter().filter_map(Value::as_u64).reduce(u64::saturating_add)
}

/// Some endpoints count reasoning only in the total.
pub(super) fn beyond_input(total: &Value, input: Option<u64>) -> Option<u64> {
    total.as_u64()?.checked_sub(input?)
}
