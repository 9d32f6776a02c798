//! The one pass over a message, which checks its syntax and notes where its parts are.

use std::fmt;
use std::ops::Range;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, de};
use serde_json::value::RawValue;

use super::json::{self, Text};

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
    fn of(whole: &str, value: &RawValue) -> Self {
        let start = json::offset(whole, value.get());
        Self { start: start as u32, end: (start + value.get().len()) as u32 }
    }

    pub(super) fn range(self) -> Option<Range<usize>> {
        (self.start < self.end).then_some(self.start as usize..self.end as usize)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Envelope {
    pub(super) id: Span,
    pub(super) method: Span,
    /// Which of `params`, `result` and `error` holds the members.
    pub(super) body: Option<&'static str>,
    pub(super) members: [Span; Member::COUNT],
}

impl Envelope {
    pub(super) fn scan(text: &str) -> Result<Self, Unreadable> {
        if u32::try_from(text.len()).is_err() {
            return Err(Unreadable::TooLarge(u32::MAX as usize));
        }
        let mut scan = Scan { text, envelope: Self::default(), fault: None };
        let mut json = serde_json::Deserializer::from_str(text);
        json.deserialize_map(&mut scan).and_then(|()| json.end())?;
        scan.fault.map_or(Ok(scan.envelope), Err)
    }

    /// Follows the replacement of the value at `old` by `length` bytes.
    pub(super) fn shift(&mut self, old: &Range<usize>, length: usize) {
        let moved =
            |at: u32| if at as usize >= old.end { (at as usize - old.len() + length) as u32 } else { at };
        for span in self.members.iter_mut().chain([&mut self.id, &mut self.method]) {
            *span = Span { start: moved(span.start), end: moved(span.end) };
        }
    }
}

impl From<serde_json::Error> for Unreadable {
    fn from(error: serde_json::Error) -> Self {
        if error.is_data() {
            Self::Shape
        } else {
            Self::Syntax { line: error.line(), column: error.column() }
        }
    }
}

struct Scan<'a> {
    text: &'a str,
    envelope: Envelope,
    fault: Option<Unreadable>,
}

impl<'de> Visitor<'de> for &mut Scan<'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        const KEYS: [&str; 5] = ["id", "method", "params", "result", "error"];
        let mut seen = [false; KEYS.len()];
        let mut null_result = false;
        while let Some(Text(key)) = map.next_key()? {
            let exact = KEYS.iter().position(|name| *name == key);
            let similar = || KEYS.iter().position(|name| key != "jsonrpc" && json::resembles(&key, name));
            let Some(index) = exact.or_else(similar) else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            if exact.is_none() || std::mem::replace(&mut seen[index], true) {
                self.fault = Some(Unreadable::Ambiguous(KEYS[index]));
            }
            match KEYS[index] {
                "id" => self.envelope.id = Span::of(self.text, map.next_value()?),
                "method" => self.envelope.method = Span::of(self.text, map.next_value()?),
                name => {
                    // Some servers write `"error": null` beside a result, or the reverse.
                    if map.next_value_seed(Body(self))? {
                        null_result |= name == "result";
                    } else if self.envelope.body.replace(name).is_some() {
                        self.fault.get_or_insert(Unreadable::Shape);
                    }
                }
            }
        }
        if null_result {
            self.envelope.body.get_or_insert("result");
        }
        Ok(())
    }
}

/// Reads `params`, `result` or `error`, and says whether it was null.
struct Body<'s, 'a>(&'s mut Scan<'a>);

impl<'de> DeserializeSeed<'de> for Body<'_, 'de> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! without_members {
    ($($visit:ident($value:ty)),*) => {$(
        fn $visit<E: de::Error>(self, _: $value) -> Result<bool, E> {
            Ok(false)
        }
    )*};
}

impl<'de> Visitor<'de> for Body<'_, 'de> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<bool, A::Error> {
        let Self(scan) = self;
        while let Some((Text(key), value)) = map.next_entry::<Text<'de>, &'de RawValue>()? {
            let member = Member::named(&key);
            let slot = member.map(|member| &mut scan.envelope.members[member as usize]);
            let old = slot.map(|slot| std::mem::replace(slot, Span::of(scan.text, value)));
            // Only this member can carry a sampling request, so only it must have one reading.
            let ambiguous = match member {
                Some(member) => member == Member::InputRequests && old.and_then(Span::range).is_some(),
                None => json::resembles(&key, "inputRequests"),
            };
            if ambiguous {
                scan.fault = Some(Unreadable::Ambiguous("inputRequests"));
            }
        }
        Ok(false)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<bool, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| false)
    }

    fn visit_unit<E: de::Error>(self) -> Result<bool, E> {
        Ok(true)
    }

    without_members!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));
}
