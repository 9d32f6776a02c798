//! JSON with comments.

use anyhow::{Result, anyhow};
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use jsonc_parser::tokens::Token;
use jsonc_parser::{ParseOptions, Scanner, ScannerOptions};
use serde_json::Value;

use super::edit::{Edit, Step};

/// What no agent accepts is an error here too, and not a guess.
const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// The value, and the number of comments.
pub(super) fn read(text: &str) -> Result<(Value, usize)> {
    let tree = CstRootNode::parse(text, &OPTIONS).map_err(|error| anyhow!("is not JSON: {error}"))?;
    let root = tree.to_serde_value().unwrap_or_default();
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    let tokens = std::iter::from_fn(|| scanner.scan().ok()?);
    Ok((root, tokens.filter(|token| matches!(token, Token::CommentLine(_) | Token::CommentBlock(_))).count()))
}

pub(super) fn apply(text: &str, edits: &[Edit]) -> Option<String> {
    let root = CstRootNode::parse(text, &OPTIONS).ok()?;
    for Edit { path, key, step } in edits {
        let object = path.iter().try_fold(root.object_value()?, |object, key| object.object_value(key))?;
        match (step, object.get(key)) {
            (Step::Set(value), Some(member)) => member.set_value(input(value)),
            (Step::Set(value), None) => {
                // People look for the arguments below their command.
                let command = object.get("command").filter(|_| key == "args");
                let place = command.map_or(object.properties().len(), |command| command.property_index() + 1);
                object.insert(place, key, input(value));
            }
            (Step::Rename(name), member) => {
                member?.name()?.as_string_lit()?.set_raw_value(Value::from(name.as_str()).to_string());
            }
            (Step::Remove, member) => member?.remove(),
            (Step::InsertItem(place, item), member) => {
                let list = member?.array_value()?;
                (*place <= list.elements().len()).then(|| list.insert(*place, input(item)))?;
            }
            (Step::RemoveItem(place), member) => {
                member?.array_value()?.elements().into_iter().nth(*place)?.remove()
            }
        }
    }
    Some(root.to_string())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(switch) => CstInputValue::Bool(*switch),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(key, value)| (key.clone(), input(value))).collect())
        }
    }
}
