//! The `inputRequests` of a modern result or task.

use std::collections::HashSet;
use std::ops::Range;

use super::json::{self, Object};
use super::{Frame, Member, Method, Unreadable};

/// One thing that a server asks for.
pub struct Input {
    pub key: String,
    pub method: Method,
    /// The whole entry, as JSON.
    pub entry: String,
    params: Option<Range<usize>>,
}

impl Input {
    pub fn params(&self) -> &str {
        self.params.clone().map_or("null", |params| &self.entry[params])
    }

    fn read(key: &str, entry: &str) -> Result<Self, Unreadable> {
        let members = Object::parse(entry).ok_or(Unreadable::Shape)?;
        let is_repeated =
            |name: &&str| members.members().filter(|(key, _)| json::resembles(key, name)).count() > 1;
        if let Some(name) = ["method", "params"].into_iter().find(is_repeated) {
            return Err(Unreadable::Ambiguous(name));
        }
        let method = members.string("method").map(|name| Method::named(&name)).ok_or(Unreadable::Shape)?;
        let place = |params: &str| json::offset(entry, params)..json::offset(entry, params) + params.len();
        Ok(Self { key: key.into(), method, entry: entry.into(), params: members.get("params").map(place) })
    }
}

pub fn is_required(response: &Frame) -> bool {
    response.string(Member::ResultType).is_some_and(|kind| kind == "input_required")
}

/// Whether a message is, holds or may hold a sampling request.
pub fn may_carry_sampling(frame: &Frame) -> bool {
    frame.method() == Method::CreateMessage
        || of(frame).map_or(true, |inputs| inputs.iter().any(|input| input.method == Method::CreateMessage))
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
        Input::read(key, entry)
    };
    entries.members().map(read).collect()
}
