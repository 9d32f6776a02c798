//! The `inputRequests` of a modern result or task.

use std::collections::HashSet;

use super::json::{self, Object};
use super::{Frame, Member, Method, Unreadable};

/// One thing that a server asks for.
pub struct Input {
    pub key: String,
    pub method: Method,
    /// The whole entry, as JSON.
    pub entry: String,
}

impl Input {
    pub fn params(&self) -> &str {
        Object::or_empty(Some(&self.entry)).get("params").unwrap_or("null")
    }
}

pub fn is_required(response: &Frame) -> bool {
    response.string(Member::ResultType).is_some_and(|kind| kind == "input_required")
}

/// Every entry, or an error if any could be read in two ways.
pub fn of(frame: &Frame) -> Result<Vec<Input>, Unreadable> {
    // A finished task holds its call's result, which has no business asking for more.
    let task_result = frame
        .member(Member::TaskId)
        .and(frame.member(Member::Result))
        .filter(|result| result.starts_with('{'));
    let may_ask = |result| {
        Object::parse(result)
            .is_none_or(|result| result.members().any(|(key, _)| json::resembles(key, "inputRequests")))
    };
    if task_result.is_some_and(may_ask) {
        return Err(Unreadable::Shape);
    }
    let Some(text) = frame.member(Member::InputRequests) else { return Ok(Vec::new()) };
    let entries = Object::parse(text).ok_or(Unreadable::Shape)?;
    let mut keys = HashSet::new();
    let read = |(key, entry)| {
        if !keys.insert(key) {
            return Err(Unreadable::Ambiguous("inputRequests"));
        }
        Ok(Input { key: str::to_owned(key), method: method_of(entry)?, entry: str::to_owned(entry) })
    };
    entries.members().map(read).collect()
}

fn method_of(entry: &str) -> Result<Method, Unreadable> {
    let entry = Object::parse(entry).ok_or(Unreadable::Shape)?;
    if entry.members().filter(|(key, _)| json::resembles(key, "method")).count() > 1 {
        return Err(Unreadable::Ambiguous("method"));
    }
    entry.string("method").map(|name| Method::named(&name)).ok_or(Unreadable::Shape)
}
