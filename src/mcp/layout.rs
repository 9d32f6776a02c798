//! The one pass over a message, which checks its syntax and notes where its parts are.

use std::ops::Range;

use serde::de::IgnoredAny;

use super::json;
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
}

/// The members of `params`, `result` or `error` that Sluice reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Member {
    Meta,
    Name,
    Uri,
    Arguments,
    Capabilities,
    ProtocolVersion,
    RequestId,
    ProgressToken,
    Progress,
    ResultType,
    InputRequests,
    InputResponses,
    RequestState,
    Task,
    TaskId,
    Status,
    Result,
    Code,
}

impl Member {
    const COUNT: usize = Self::Code as usize + 1;

    fn named(key: &str) -> Option<Self> {
        Some(match key {
            "_meta" => Self::Meta,
            "name" => Self::Name,
            "uri" => Self::Uri,
            "arguments" => Self::Arguments,
            "capabilities" => Self::Capabilities,
            "protocolVersion" => Self::ProtocolVersion,
            "requestId" => Self::RequestId,
            "progressToken" => Self::ProgressToken,
            "progress" => Self::Progress,
            "resultType" => Self::ResultType,
            "inputRequests" => Self::InputRequests,
            "inputResponses" => Self::InputResponses,
            "requestState" => Self::RequestState,
            "task" => Self::Task,
            "taskId" => Self::TaskId,
            "status" => Self::Status,
            "result" => Self::Result,
            "code" => Self::Code,
            _ => return None,
        })
    }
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
        let mut null_result = None;
        json.members(|json, key| {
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

    /// Of `params`, `result` or `error`.
    fn members(&mut self, json: &mut Reader<'a>) -> Option<()> {
        json.members(|json, key| {
            let (member, span) = (Member::named(&key), Span::of(self.text, json.value()?));
            let old = member.map(|member| std::mem::replace(&mut self.layout.members[member as usize], span));
            // Only this member can carry a sampling request, so only it must have one reading.
            let ambiguous = match member {
                Some(member) => member == Member::InputRequests && old.and_then(Span::range).is_some(),
                None => json::resembles(&key, "inputRequests"),
            };
            if ambiguous {
                self.fault = Some(Unreadable::Ambiguous("inputRequests"));
            }
            Some(())
        })
    }
}
