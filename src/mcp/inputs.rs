//! The `inputRequests` of a modern result or task.

use std::collections::HashSet;

use bytes::Bytes;

use super::json::{self, Object};
use super::{Frame, MAX_ID_BYTES, Member, Method, Unreadable};

/// In one result, and in all the reports of one task.
pub const MAX_INPUTS: usize = 4096;

/// One thing that a server asks for. It shares the memory of its message.
pub struct Input {
    pub key: String,
    pub method: Method,
    /// As JSON.
    pub params: Bytes,
    entry: Bytes,
}

impl Input {
    /// The whole entry, as JSON.
    pub fn entry(&self) -> &str {
        simdutf8::basic::from_utf8(&self.entry).unwrap_or_default()
    }

    fn read(frame: &Frame, key: &str, entry: &str) -> Result<Self, Unreadable> {
        if key.len() > MAX_ID_BYTES {
            return Err(Unreadable::LongId(MAX_ID_BYTES));
        }
        let members = Object::parse(entry).ok_or(Unreadable::Shape)?;
        let is_repeated =
            |name: &&str| members.members().filter(|(key, _)| json::resembles(key, name)).count() > 1;
        if let Some(name) = ["method", "params"].into_iter().find(is_repeated) {
            return Err(Unreadable::Ambiguous(name));
        }
        let method = members.string("method").map(|name| Method::named(&name)).ok_or(Unreadable::Shape)?;
        let params = members.get("params").map_or("null".into(), |params| frame.share(params));
        Ok(Self { key: key.into(), method, params, entry: frame.share(entry) })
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
    if entries.members().count() > MAX_INPUTS {
        return Err(Unreadable::ManyMembers(MAX_INPUTS));
    }
    let mut keys = HashSet::new();
    let read = |(key, entry)| {
        if !keys.insert(key) {
            return Err(Unreadable::Ambiguous("inputRequests"));
        }
        Input::read(frame, key, entry)
    };
    entries.members().map(read).collect()
}
