//! The one pass over a message, which checks its syntax and notes where its parts are.

use std::ops::Range;

use serde::de::IgnoredAny;
use strum::EnumCount;

use super::json;
use super::member::Member;
use super::reader::Reader;

/// Why bytes are not a message that Sluice will pass on. None of these quotes the bytes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("is not UTF-8")]
    Encoding,
    #[error("is not valid JSON (line {line}, column {column})")]
    Syntax { line: usize, column: usize },
    #[error("has `{0}` twice or in another spelling, which parsers read differently")]
    Ambiguous(&'static str),
    #[error("is not a JSON-RPC request, notification or response")]
    Shape,
    #[error("is larger than the limit of {0} bytes (limits.messageBytes)")]
    TooLarge(usize),
    #[error("is a batch of more than {0} messages")]
    LongBatch(usize),
    #[error("has an object with more than {0} members where MCP has a few")]
    ManyMembers(usize),
    #[error("has an id or a key of more than {0} bytes")]
    LongId(usize),
    #[error("does not fit in what is left of this server's share of limits.memory")]
    NoMemory,
}

/// Where a value is in its message. Empty means absent, since no JSON value is empty.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    fn of(whole: &str, value: &str) -> Self {
        let start = json::offset(whole, value);
        Self { start: start as u32, end: (start + value.len()) as u32 }
    }

    pub(super) fn range(self) -> Option<Range<usize>> {
        (self.start < self.end).then_some(self.start as usize..self.end as usize)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Layout {
    pub(super) id: Span,
    pub(super) method: Span,
    /// Which of `params`, `result` and `error` holds the members.
    pub(super) body_key: Option<&'static str>,
    pub(super) body: Span,
    pub(super) members: [Span; Member::COUNT],
    /// For each of `Member::SUBJECTS`, whether some parser would take another key for it.
    pub(super) has_lookalike: [bool; Member::SUBJECTS.len()],
}

impl Layout {
    pub(super) fn scan(text: &str) -> Result<Self, Unreadable> {
        if u32::try_from(text.len()).is_err() {
            return Err(Unreadable::TooLarge(u32::MAX as usize));
        }
        let mut scan = Scan { text, layout: Self::default(), fault: None };
        Reader::whole(text, |json| scan.message(json)).ok_or_else(|| Unreadable::diagnose(text))?;
        scan.fault.map_or(Ok(scan.layout), Err)
    }

    /// Follows the replacement of the value at `old` by `length` bytes.
    pub(super) fn shift(&mut self, old: &Range<usize>, length: usize) {
        let moved =
            |at: u32| if at as usize >= old.end { (at as usize - old.len() + length) as u32 } else { at };
        for span in self.members.iter_mut().chain([&mut self.id, &mut self.method, &mut self.body]) {
            *span = Span { start: moved(span.start), end: moved(span.end) };
        }
    }
}

impl Unreadable {
    /// Why `text` could not be walked as a message or a batch.
    pub(super) fn diagnose(text: &str) -> Self {
        match serde_json::from_str::<IgnoredAny>(text) {
            Ok(_) => Self::Shape,
            Err(error) => Self::Syntax { line: error.line(), column: error.column() },
        }
    }
}

struct Scan<'a> {
    text: &'a str,
    layout: Layout,
    fault: Option<Unreadable>,
}

impl<'a> Scan<'a> {
    fn message(&mut self, json: &mut Reader<'a>) -> Option<()> {
        const KEYS: [&str; 5] = ["id", "method", "params", "result", "error"];
        let mut seen = [false; KEYS.len()];
        let (mut null_result, mut count) = (None, 0);
        json.members(|json, key| {
            self.count_member(&mut count);
            let exact = KEYS.iter().position(|name| *name == key);
            let similar = || KEYS.iter().position(|name| key != "jsonrpc" && json::resembles(&key, name));
            let Some(index) = exact.or_else(similar) else { return json.value().map(drop) };
            if exact.is_none() || std::mem::replace(&mut seen[index], true) {
                self.fault = Some(Unreadable::Ambiguous(KEYS[index]));
            }
            let value = match (KEYS[index], json.peek()?) {
                ("params" | "result" | "error", b'{') => json.taken_by(|json| self.members(json))?,
                _ => json.value()?,
            };
            let span = Span::of(self.text, value);
            match (KEYS[index], value) {
                ("id", _) => self.layout.id = span,
                ("method", _) => self.layout.method = span,
                // Some servers write `"error": null` beside a result, or the reverse.
                ("result", "null") => null_result = Some(span),
                (_, "null") => {}
                _ if self.layout.body_key.is_some() => drop(self.fault.get_or_insert(Unreadable::Shape)),
                (name, _) => (self.layout.body_key, self.layout.body) = (Some(name), span),
            }
            Some(())
        })?;
        if let (None, Some(span)) = (self.layout.body_key, null_result) {
            (self.layout.body_key, self.layout.body) = (Some("result"), span);
        }
        Some(())
    }

    /// Of `params`, `result` or `error`. Parsers differ on which of two equal keys counts.
    fn members(&mut self, json: &mut Reader<'a>) -> Option<()> {
        let mut count = 0;
        json.members(|json, key| {
            self.count_member(&mut count);
            let Ok(member) = key.parse::<Member>() else {
                self.note_lookalike(&key);
                return json.value().map(drop);
            };
            let value = match member.inner_keys() {
                keys @ [_, ..] if json.peek()? == b'{' => {
                    json.taken_by(|json| self.inner_members(json, keys))?
                }
                _ => json.value()?,
            };
            if std::mem::replace(&mut self.layout.members[member as usize], Span::of(self.text, value))
                .range()
                .is_some()
            {
                self.fault = Some(Unreadable::Ambiguous(member.into()));
            }
            Some(())
        })
    }

    fn inner_members(&mut self, json: &mut Reader<'a>, keys: &[&'static str]) -> Option<()> {
        let (mut seen, mut count) = (0u32, 0);
        json.members(|json, key| {
            self.count_member(&mut count);
            if let Some(index) = keys.iter().position(|name| *name == key) {
                if seen & (1 << index) != 0 {
                    self.fault = Some(Unreadable::Ambiguous(keys[index]));
                }
                seen |= 1 << index;
            }
            json.value().map(drop)
        })
    }

    /// Sluice may have to edit this object, which it could not do to one that it cannot list.
    fn count_member(&mut self, count: &mut usize) {
        *count += 1;
        if *count > json::MAX_MEMBERS {
            self.fault = Some(Unreadable::ManyMembers(json::MAX_MEMBERS));
        }
    }

    fn note_lookalike(&mut self, key: &str) {
        // This member can carry a sampling request in any message.
        if json::resembles(key, "inputRequests") {
            self.fault = Some(Unreadable::Ambiguous("inputRequests"));
        }
        for (member, found) in Member::SUBJECTS.into_iter().zip(&mut self.layout.has_lookalike) {
            *found |= json::resembles(key, member.into());
        }
    }
}
