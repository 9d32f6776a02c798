//! Server-sent events, decoded as they arrive.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::HeaderValue;

use super::partial::{Partial, parse_counted};
use super::{Event, Fault};
use crate::limits::Account;
use crate::mcp::json::{self, Object};
use crate::mcp::{MAX_ID_BYTES, Message, MessageId, Outline, Unreadable, with_guard};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Decoder {
    limit: usize,
    /// It is decoded only as events are taken, since each of its bytes may be one.
    unread: Bytes,
    partial: Partial,
    line_is_empty: bool,
    after_cr: bool,
    /// Whether the last line ended in CRLF, so that the next CR is likely to have an LF too.
    uses_crlf: bool,
    /// The event's blank line has had its CR, and waits for that LF.
    closing: bool,
    started: bool,
    ready: VecDeque<Result<Event, Fault>>,
}

impl Decoder {
    pub fn new(limit: usize, memory: &Account) -> Self {
        Self {
            limit,
            unread: Bytes::new(),
            partial: Partial::new(memory),
            line_is_empty: true,
            after_cr: false,
            uses_crlf: false,
            closing: false,
            started: false,
            ready: VecDeque::new(),
        }
    }

    pub fn feed(&mut self, chunk: Bytes) {
        while self.decode_one() {}
        self.unread = chunk;
    }

    /// The stream has ended. As SSE requires, an event without its blank line is dropped.
    pub fn finish(&mut self) {
        while self.decode_one() {}
        if std::mem::take(&mut self.closing) {
            self.complete();
        }
    }

    pub fn take(&mut self) -> Option<Result<Event, Fault>> {
        while self.ready.is_empty() && self.decode_one() {}
        self.ready.pop_front()
    }

    /// Says whether an event was completed.
    fn decode_one(&mut self) -> bool {
        let chunk = std::mem::take(&mut self.unread);
        if chunk.is_empty() {
            return false;
        }
        let end = self.find_end(&chunk);
        self.keep(&chunk[..end.unwrap_or(chunk.len())]);
        let Some(end) = end else { return false };
        self.unread = chunk.slice(end..);
        self.complete();
        true
    }

    /// Where in `chunk` the current event ends.
    fn find_end(&mut self, chunk: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            if self.after_cr {
                self.uses_crlf = *chunk.get(at)? == b'\n';
                self.after_cr = false;
                at += usize::from(self.uses_crlf);
                if std::mem::take(&mut self.closing) {
                    return Some(at);
                }
            }
            let found = memchr::memchr2(b'\n', b'\r', &chunk[at..]);
            self.line_is_empty &= found.unwrap_or(chunk.len() - at) == 0;
            at += found? + 1;
            self.after_cr = chunk[at - 1] == b'\r';
            if std::mem::replace(&mut self.line_is_empty, true) {
                self.closing = self.after_cr && (self.uses_crlf || at < chunk.len());
                if !self.closing {
                    return Some(at);
                }
            }
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.partial.push(bytes);
        // The LF of a CRLF that was split goes with the next event, so line ends at the edges do not count.
        let (held, is_text) = (self.partial.bytes(), |byte: &u8| !matches!(byte, b'\r' | b'\n'));
        let text = held.iter().position(is_text).zip(held.iter().rposition(is_text));
        // The allowance is for the event's own fields.
        if text.is_some_and(|(first, last)| last - first >= self.limit + 1024) {
            self.partial.skip(Unreadable::TooLarge(self.limit));
        }
    }

    fn complete(&mut self) {
        let is_first = !std::mem::replace(&mut self.started, true);
        match self.partial.take() {
            Ok(mut wire) => {
                if is_first && wire.starts_with(BYTE_ORDER_MARK) {
                    wire.advance(BYTE_ORDER_MARK.len());
                }
                self.read(wire);
            }
            Err((cause, message_id)) => self.fail(cause, message_id),
        }
    }

    fn read(&mut self, wire: Bytes) {
        let (mut event, data, is_message) = fields(wire);
        // Some servers keep a stream alive with plain text.
        if !data.contains(&b'{') {
            let event = if data.trim_ascii().is_empty() { event } else { Event { wire: None, ..event } };
            return self.ready.push_back(Ok(event));
        }
        match parse_counted(data.clone(), self.partial.memory()) {
            Ok(Message::One(frame)) => {
                event.frame = Some(frame);
                self.ready.push_back(Ok(event));
            }
            Ok(Message::Batch(mut frames)) => {
                let last = frames.pop().map(|frame| event.replaced(frame));
                self.ready.extend(frames.into_iter().map(Event::from).chain(last).map(Ok));
            }
            // Clients skip these. Nobody is shown them, so they can hide nothing.
            Err(_) if !is_message || has_no_message(&data) => {
                self.ready.push_back(Ok(Event { wire: None, ..event }))
            }
            Err(cause) => self.fail(cause, Outline::of(&data)),
        }
    }

    fn fail(&mut self, cause: Unreadable, message_id: MessageId) {
        self.ready.push_back(Err(Fault::Unreadable(cause, message_id)));
    }
}

/// Whether it is a small object that cannot have been meant as a message, such as a heartbeat's `{}`.
fn has_no_message(data: &[u8]) -> bool {
    let object = str::from_utf8(data).ok().filter(|text| text.len() <= MAX_ID_BYTES).and_then(Object::parse);
    let is_of_message =
        |key: &str| ["id", "method", "result", "error"].iter().any(|name| json::resembles(key, name));
    object.is_some_and(|object| !object.members().any(|(key, _)| is_of_message(key)))
}

/// An event's id and retry, its data, and whether its type is that of a message. It keeps its own bytes only if
/// every client would find the same data in them: some also break lines at U+2028, and some do not at a lone CR.
fn fields(wire: Bytes) -> (Event, Bytes, bool) {
    let (mut event, mut is_message) = (Event::default(), true);
    let (mut first_data, mut joined, mut lines): (&[u8], _, _) = (&[], Vec::new(), 0);
    let (mut plain, mut lone_cr, mut start) = (true, false, 0);
    for end in memchr::memchr2_iter(b'\n', b'\r', &wire) {
        let line = &wire[std::mem::replace(&mut start, end + 1)..end];
        lone_cr |= wire[end] == b'\r' && wire.get(end + 1) != Some(&b'\n');
        let (name, value) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let value = value.trim_prefix(b":").trim_prefix(b" ");
        match name {
            b"data" if lines == 0 => (first_data, lines) = (value, 1),
            b"data" => {
                [std::mem::take(&mut first_data), b"\n", value]
                    .iter()
                    .for_each(|part| joined.extend_from_slice(part));
                lines += 1;
            }
            // The agent must not resume from an id that Sluice does not know.
            b"id" if value.len() > MAX_ID_BYTES => plain = false,
            _ if !value.iter().all(|byte| (b' '..=b'~').contains(byte)) => plain = false,
            b"id" => event.id = HeaderValue::from_bytes(value).ok().filter(|id| !id.is_empty()),
            b"retry" => {
                event.retry =
                    str::from_utf8(value).ok().and_then(|ms| ms.parse().ok()).map(Duration::from_millis)
            }
            b"event" => is_message = matches!(value.trim_ascii(), b"" | b"message"),
            b"" => {}
            _ => plain = false,
        }
    }
    let data = if lines > 1 { with_guard(joined, wire.clone()) } else { wire.slice_ref(first_data) };
    event.wire = (plain && !(lone_cr && lines > 1)).then_some(wire);
    (event, data, is_message)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PING: &str = r#"{"id":1,"method":"ping"}"#;

    fn decode(limit: usize, stream: &str) -> Vec<Result<Event, Fault>> {
        let mut decoder = Decoder::new(limit, &Account::unlimited());
        stream.bytes().for_each(|byte| decoder.feed(vec![byte].into()));
        decoder.finish();
        std::iter::from_fn(|| decoder.take()).collect()
    }

    fn relay(stream: &str) -> String {
        let events = decode(1024, stream).into_iter().flat_map(|event| event.unwrap().into_sse());
        String::from_utf8(events.collect()).unwrap()
    }

    #[test]
    fn id_and_retry_are_read_from_an_empty_first_event() {
        let event = decode(1024, "\u{feff}id: a1\r\nretry: 250\r\ndata:\r\n\r\n").remove(0).unwrap();
        assert!(event.frame.is_none());
        assert_eq!(
            (event.id.unwrap(), event.retry),
            ("a1".parse().unwrap(), Some(Duration::from_millis(250)))
        );
    }

    #[test]
    fn an_event_that_ends_in_cr_does_not_wait_for_the_next() {
        let mut decoder = Decoder::new(1024, &Account::unlimited());
        decoder.feed(format!("data: {PING}\r\r").into());
        assert!(decoder.take().unwrap().unwrap().frame.is_some());
    }

    #[test]
    fn lines_that_only_some_clients_would_read_as_data_are_left_out() {
        let clean = format!("event: message\ndata: {PING}\n\n");
        assert_eq!(relay(&format!(": \u{2028}data: hidden\ndata: {PING}\n\n")), clean);
        assert_eq!(
            relay(&format!("data: {PING}\n\n\u{feff}data: hidden\n\n")),
            format!("data: {PING}\n\n\n")
        );
        assert_eq!(relay(":\rdata: {\"id\":1,\ndata: \"method\":\"ping\"}\n\n"), clean.replace(',', ", "));
    }

    #[test]
    fn an_oversized_event_is_one_fault_and_the_stream_goes_on() {
        let large = format!(r#"{{"result":{{"text":"{}"}},"id":4}}"#, "x".repeat(4000));
        let events = decode(1024, &format!("data: {large}\n\ndata: {PING}\n\n"));
        let [Err(Fault::Unreadable(Unreadable::TooLarge(1024), message_id)), Ok(_)] = events.as_slice()
        else {
            panic!("{events:?}");
        };
        assert_eq!(*message_id, MessageId::Response("4".into()));
    }
}
