//! JSON Schema, in the forms that providers take and that their clients write.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::members::camel_case;

/// Members whose value is a schema or a list of them, and those whose value has one for each name.
const NESTED: [&str; 7] = ["items", "prefixItems", "anyOf", "oneOf", "allOf", "not", "additionalProperties"];
const NAMED: [&str; 3] = ["properties", "$defs", "definitions"];
/// Of references inside one another.
const MAX_DEPTH: usize = 16;

fn for_each_child(schema: &mut Map<String, Value>, mut each: impl FnMut(&mut Value)) {
    for (key, value) in schema {
        match value {
            Value::Object(named) if NAMED.contains(&key.as_str()) => named.values_mut().for_each(&mut each),
            Value::Array(list) if NESTED.contains(&key.as_str()) => list.iter_mut().for_each(&mut each),
            _ if NESTED.contains(&key.as_str()) => each(value),
            _ => {}
        }
    }
}

/// Anthropic enforces only objects that say that they have no other members.
pub(super) fn close_objects(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    if schema.contains_key("properties") {
        schema.entry("additionalProperties").or_insert(false.into());
    }
    for_each_child(schema, close_objects);
}

/// Puts each definition in place of the references to it, until about `room` bytes have been copied. Past
/// that, and where a definition refers to itself, only its type is given.
pub(super) fn inline_references(schema: &mut Value, mut room: usize) {
    let Some(members) = schema.as_object_mut() else { return };
    let mut definitions = HashMap::new();
    for section in ["$defs", "definitions"] {
        if let Some(Value::Object(named)) = members.shift_remove(section) {
            let sized = |(name, value): (String, Value)| {
                (format!("#/{section}/{name}"), (value.to_string().len(), value))
            };
            definitions.extend(named.into_iter().map(sized));
        }
    }
    inline(schema, &definitions, &mut Vec::new(), &mut room);
}

fn inline(
    schema: &mut Value,
    definitions: &HashMap<String, (usize, Value)>,
    open: &mut Vec<String>,
    room: &mut usize,
) {
    let Some(members) = schema.as_object_mut() else { return };
    let Some(Value::String(reference)) = members.shift_remove("$ref") else {
        return for_each_child(members, |child| inline(child, definitions, open, room));
    };
    let (size, definition) =
        definitions.get(&reference).map_or((0, &Value::Null), |(size, value)| (*size, value));
    let mut copy = match room.checked_sub(size) {
        Some(left) if open.len() < MAX_DEPTH && !open.contains(&reference) && definition.is_object() => {
            *room = left;
            definition.clone()
        }
        _ => {
            json!({"type": definition["type"].as_str().filter(|kind| kind.len() <= "boolean".len()).unwrap_or("object")})
        }
    };
    open.push(reference);
    inline(&mut copy, definitions, open, room);
    open.pop();
    if let Value::Object(copy) = copy {
        for (key, value) in copy {
            members.entry(key).or_insert(value);
        }
    }
}

/// From Gemini's own subset of OpenAPI, as its SDKs write it.
pub(super) fn from_gemini(schema: &mut Value) {
    let Some(members) = schema.as_object_mut() else { return };
    *members = std::mem::take(members).into_iter().filter_map(gemini_member).collect();
    if let Some(Value::Array(order)) = members.shift_remove("propertyOrdering")
        && let Some(Value::Object(properties)) = members.get_mut("properties")
    {
        let places: HashMap<_, _> = order.iter().filter_map(Value::as_str).zip(0..).collect();
        let mut sorted = Vec::from_iter(std::mem::take(properties));
        sorted.sort_by_key(|(name, _)| places.get(name.as_str()).copied().unwrap_or(usize::MAX));
        properties.extend(sorted);
    }
    // Its enums hold only text, also where they are of numbers.
    if members.get("type").is_some_and(|kind| kind == "integer" || kind == "number") {
        for choice in members.get_mut("enum").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(number) = choice.as_str().and_then(|text| text.parse().ok()) {
                *choice = Value::Number(number);
            }
        }
    }
    if members.shift_remove("nullable").is_some_and(|nullable| nullable == true) {
        members.entry("type").and_modify(|kind| *kind = json!([kind, "null"]));
        for (key, null) in [("anyOf", json!({"type": "null"})), ("enum", Value::Null)] {
            members
                .get_mut(key)
                .and_then(Value::as_array_mut)
                .into_iter()
                .for_each(|list| list.push(null.clone()));
        }
    }
    for_each_child(members, from_gemini);
}

fn gemini_member((key, value): (String, Value)) -> Option<(String, Value)> {
    let key = camel_case(&key);
    Some(match (key.as_str(), value.as_str()) {
        ("example", _) | ("format", Some("enum")) => return None,
        ("type", Some(kind)) => (key, kind.to_lowercase().into()),
        ("defs", _) => ("$defs".into(), value),
        ("ref", Some(target)) => ("$ref".into(), target.replacen("#/defs/", "#/$defs/", 1).into()),
        // Its 64-bit numbers are written as text.
        (_, Some(text)) if key.starts_with("min") || key.starts_with("max") => {
            (key, text.parse::<i64>().ok()?.into())
        }
        _ => (key, value),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_inlined_within_the_room_and_never_for_ever() {
        let node = json!({"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}});
        let schema = json!({"$defs": {"Node": node}, "properties": {"a": {"$ref": "#/$defs/Node", "title": "A"}, "b": {"$ref": "#/$defs/Node"}}});
        let (mut inlined, only_type) = (schema, json!({"type": "object"}));
        inline_references(&mut inlined, node.to_string().len());
        let a = json!({"title": "A", "type": "object", "properties": {"next": only_type}});
        assert_eq!(inlined, json!({"properties": {"a": a, "b": only_type}}));
    }

    #[test]
    fn geminis_order_of_properties_and_its_enums_of_numbers_keep_their_meaning() {
        let room = json!({"type": "INTEGER", "format": "enum", "enum": ["101"]});
        let mut schema = json!({"properties": {"a": {}, "room": room}, "propertyOrdering": ["room", "a"]});
        from_gemini(&mut schema);
        assert_eq!(schema.to_string(), r#"{"properties":{"room":{"type":"integer","enum":[101]},"a":{}}}"#);
    }

    #[test]
    fn geminis_schema_becomes_json_schema_and_its_names_stay() {
        let list = json!({"type": "ARRAY", "min_items": "1", "items": {"type": "STRING", "nullable": true}});
        let mut schema =
            json!({"type": "OBJECT", "properties": {"my_type": list}, "property_ordering": ["my_type"]});
        from_gemini(&mut schema);
        let list = json!({"type": "array", "minItems": 1, "items": {"type": ["string", "null"]}});
        assert_eq!(schema, json!({"type": "object", "properties": {"my_type": list}}));
    }
}
