//! TOML, which Codex uses.

use anyhow::{Result, anyhow};
use serde_json::Value;
use toml_edit::visit::{self, Visit};
use toml_edit::{Array, Decor, DocumentMut, Item, Key, RawString, Table, TableLike};

use super::edit::{Edit, Step};

/// The value, and the number of comments.
pub(super) fn read(text: &str) -> Result<(Value, usize)> {
    let document: DocumentMut = text.parse().map_err(|error: toml_edit::TomlError| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        anyhow!("is not TOML: {} on line {}", error.message(), before.matches('\n').count() + 1)
    })?;
    let mut comments = Comments(0);
    comments.visit_document(&document);
    comments.count(Some(document.trailing()));
    Ok((to_json(document.as_item()), comments.0))
}

pub(super) fn apply(text: &str, edits: &[Edit]) -> Option<String> {
    let mut document: DocumentMut = text.replace("\r\n", "\n").parse().ok()?;
    for Edit { path, key, step } in edits {
        let table = path.iter().try_fold(document.as_item_mut(), |item, key| item.get_mut(key))?;
        let was_inline = table.is_inline_table() && !table.to_string().contains('\n');
        let table = table.as_table_like_mut()?;
        match step {
            Step::Set(value) => set(table, key, from_json(value)?),
            Step::Rename(name) => rename(table, key, name),
            Step::Remove => drop(table.remove(key)),
            Step::InsertItem(place, item) => {
                insert(table.get_mut(key)?.as_array_mut()?, *place, from_json(item)?)?
            }
            Step::RemoveItem(place) => {
                let list = table.get_mut(key)?.as_array_mut().filter(|list| *place < list.len())?;
                list.remove(*place);
                tidy(list);
            }
        }
        if was_inline {
            table.fmt();
        }
    }
    // The library ends every line with a line feed alone.
    let edited = document.to_string();
    Some(if text.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited })
}

fn set(table: &mut dyn TableLike, key: &str, mut value: toml_edit::Value) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(key, value.into())),
    }
}

/// A table cannot rename a key, so it is filled again in the same order.
fn rename(table: &mut dyn TableLike, old: &str, new: &str) {
    let members = table.iter().filter_map(|(key, item)| Some((table.key(key)?.clone(), item.clone())));
    let members: Vec<_> = members.collect();
    table.clear();
    for (key, item) in members {
        let key = if key == old { Key::new(new).with_leaf_decor(key.leaf_decor().clone()) } else { key };
        table.entry_format(&key).or_insert(item);
    }
}

/// On a line of its own, if the last item has one.
fn insert(list: &mut Array, place: usize, mut item: toml_edit::Value) -> Option<()> {
    let before_last = list.iter().last().and_then(|last| last.decor().prefix()?.as_str());
    if let Some((_, indentation)) = before_last.and_then(|space| space.rsplit_once('\n')) {
        item.decor_mut().set_prefix(format!("\n{indentation}"));
    }
    (place <= list.len()).then(|| list.insert_formatted(place, item))?;
    tidy(list);
    Some(())
}

/// A list on one line has no comment to lose.
fn tidy(list: &mut Array) {
    if !list.to_string().contains('\n') {
        list.fmt();
    }
}

fn to_json(item: &Item) -> Value {
    if let Some(table) = item.as_table_like() {
        return table.iter().map(|(key, item)| (key, to_json(item))).collect();
    }
    match item.clone().into_value() {
        Ok(toml_edit::Value::Array(items)) => items.into_iter().map(|item| to_json(&item.into())).collect(),
        Ok(toml_edit::Value::String(text)) => text.into_value().into(),
        Ok(toml_edit::Value::Boolean(switch)) => switch.into_value().into(),
        Ok(toml_edit::Value::Integer(number)) => number.into_value().into(),
        Ok(toml_edit::Value::Float(number)) => number.into_value().into(),
        _ => Value::Null,
    }
}

/// Only texts are ever written, alone or in lists and tables.
fn from_json(value: &Value) -> Option<toml_edit::Value> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Array(items) => items.iter().map(from_json).collect(),
        Value::Object(members) => members.iter().map(|(key, value)| Some((key, from_json(value)?))).collect(),
        _ => None,
    }
}

struct Comments(usize);

impl Comments {
    fn count(&mut self, space: Option<&RawString>) {
        let lines = space.and_then(RawString::as_str).unwrap_or_default().lines();
        self.0 += lines.filter(|line| line.contains('#')).count();
    }

    fn count_around(&mut self, decor: &Decor) {
        self.count(decor.prefix());
        self.count(decor.suffix());
    }
}

impl Visit<'_> for Comments {
    fn visit_table(&mut self, table: &Table) {
        self.count_around(table.decor());
        visit::visit_table(self, table);
    }

    fn visit_table_like(&mut self, table: &dyn TableLike) {
        table
            .iter()
            .filter_map(|(key, _)| table.key(key))
            .for_each(|key| self.count_around(key.leaf_decor()));
        visit::visit_table_like(self, table);
    }

    fn visit_value(&mut self, value: &toml_edit::Value) {
        self.count_around(value.decor());
        self.count(value.as_array().map(Array::trailing));
        self.count(value.as_inline_table().map(toml_edit::InlineTable::trailing));
        visit::visit_value(self, value);
    }
}
