//! The small steps that turn one object into another. A comment belongs to its key or its item, so a key
//! is renamed where it can be, rather than removed while another is added.

use serde_json::{Map, Value};
use similar::{Algorithm, DiffTag, capture_diff_slices};

/// A step for one key of the object at `path`.
pub(super) struct Edit {
    pub(super) path: Vec<String>,
    pub(super) key: String,
    pub(super) step: Step,
}

pub(super) enum Step {
    Rename(String),
    Set(Value),
    Remove,
    InsertItem(usize, Value),
    RemoveItem(usize),
}

pub(super) fn between(path: &[String], old: &Map<String, Value>, new: &Map<String, Value>) -> Vec<Edit> {
    let mut edits = Vec::new();
    let edit = |key: &str, step| Edit { path: path.into(), key: key.into(), step };
    let mut added: Vec<_> = new.iter().filter(|(key, _)| !old.contains_key(*key)).collect();
    let mut removed: Vec<_> = old.iter().filter(|(key, _)| !new.contains_key(*key)).collect();
    let mut kept: Vec<_> = old.iter().filter_map(|(key, old)| Some((key, old, new.get(key)?))).collect();

    let likenesses: [fn(&Value, &Value) -> bool; 4] =
        [|old, new| old == new, share_a_value, |old, new| old.is_object() == new.is_object(), |_, _| true];
    for is_alike in likenesses {
        removed.retain(|(key, old)| {
            let Some(place) = added.iter().position(|(_, new)| is_alike(old, new)) else { return true };
            let (new_key, new) = added.remove(place);
            edits.push(edit(key, Step::Rename(new_key.clone())));
            kept.push((new_key, old, new));
            false
        });
    }
    edits.extend(removed.into_iter().map(|(key, _)| edit(key, Step::Remove)));
    edits.extend(added.into_iter().map(|(key, value)| edit(key, Step::Set(value.clone()))));
    for (key, old, new) in kept.into_iter().filter(|(_, old, new)| old != new) {
        match (old, new) {
            (Value::Object(old), Value::Object(new)) => {
                edits.extend(between(&[path, std::slice::from_ref(key)].concat(), old, new));
            }
            (Value::Array(old), Value::Array(new)) => {
                edits.extend(item_steps(old, new).into_iter().map(|step| edit(key, step)));
            }
            _ => edits.push(edit(key, Step::Set(new.clone()))),
        }
    }
    edits
}

fn share_a_value(old: &Value, new: &Value) -> bool {
    let objects = old.as_object().zip(new.as_object());
    objects.is_some_and(|(old, new)| old.values().any(|old| new.values().any(|new| old == new)))
}

fn item_steps(old: &[Value], new: &[Value]) -> Vec<Step> {
    let (mut steps, mut place) = (Vec::new(), 0);
    for (tag, removed, added) in
        capture_diff_slices(Algorithm::Myers, old, new).iter().map(|op| op.as_tag_tuple())
    {
        if tag != DiffTag::Equal {
            steps.extend(removed.map(|_| Step::RemoveItem(place)));
            let items = new.iter().skip(added.start).take(added.len());
            steps.extend(items.zip(place..).map(|(item, place)| Step::InsertItem(place, item.clone())));
        }
        place += added.len();
    }
    steps
}
