//! Server-sent events and lines: however a stream is split, it gives what a plain reading gives.

use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use sluice::limits::Account;
use sluice::mcp::{Message, MessageId, Outline};
use sluice::transport::{Decoder, Event, lines};
use tokio_util::io::StreamReader;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const SMALL_LIMIT: usize = 64;
const NO_LIMIT: usize = 1 << 20;
/// `~` stands for this, so that a short input can pass the limit, and the allowance for SSE's fields.
const FILLER: &[u8] = &[b'x'; 250];
const MAX_STREAM: usize = 2048;

/// What the relay acts on: an event's message, id and retry, or a fault.
type Seen = Result<(Option<Bytes>, Option<Vec<u8>>, Option<Duration>), String>;

/// The first four bytes are the lengths of the chunks, in turn, and the rest is the stream.
pub(crate) fn check(input: &[u8]) {
    let Some((lengths, rest)) = input.split_first_chunk::<4>() else { return };
    let filled = rest.iter().flat_map(|byte| if *byte == b'~' { FILLER } else { std::slice::from_ref(byte) });
    let stream: Bytes = filled.copied().take(MAX_STREAM).collect();
    let (whole, chunks) = (std::slice::from_ref(&stream), &*split(&stream, lengths));

    for limit in [SMALL_LIMIT, NO_LIMIT] {
        let lines = plain_lines(&stream, limit);
        assert_eq!((&read_lines(whole, limit), &read_lines(chunks, limit)), (&lines, &lines));
        assert_eq!(seen(&decode(chunks, limit)), seen(&decode(whole, limit)));
    }
    for chunks in [whole, chunks] {
        let events: Vec<_> = decode(chunks, NO_LIMIT).into_iter().flatten().collect();
        let messages: Vec<_> = events.iter().filter_map(|event| Some(event.frame.as_ref()?.line())).collect();
        assert_eq!(messages, plain_messages(&stream).into_iter().flatten().flatten().collect::<Vec<_>>());
        // The agent must find those messages in what is passed on, and nothing else.
        let relayed: Vec<_> = events.into_iter().flat_map(Event::into_sse).collect();
        let found: Option<Vec<_>> = plain_messages(&relayed).into_iter().collect();
        assert_eq!(found.map(|found| found.concat()), Some(messages));
    }
}

fn split(stream: &Bytes, lengths: &[u8]) -> Vec<Bytes> {
    let mut rest = stream.clone();
    let next =
        |length: &u8| (!rest.is_empty()).then(|| rest.split_to(rest.len().min(usize::from(*length) + 1)));
    lengths.iter().cycle().map_while(next).collect()
}

fn decode(chunks: &[Bytes], limit: usize) -> Vec<Result<Event, String>> {
    let mut decoder = Decoder::new(limit, &Account::unlimited());
    chunks.iter().for_each(|chunk| decoder.feed(chunk.clone()));
    decoder.finish();
    std::iter::from_fn(|| decoder.take()).map(|item| item.map_err(|fault| format!("{fault:?}"))).collect()
}

fn seen(events: &[Result<Event, String>]) -> Vec<Seen> {
    let parts = |event: Event| {
        (event.frame.map(|frame| frame.bytes().clone()), event.id.map(|id| id.as_bytes().into()), event.retry)
    };
    events.iter().cloned().map(|event| event.map(parts)).collect()
}

/// As the HTML standard reads a stream: the messages of each event with data, or `None` if it has none.
fn plain_messages(stream: &[u8]) -> Vec<Option<Vec<Bytes>>> {
    let stream = stream.trim_prefix(BYTE_ORDER_MARK);
    let (mut events, mut line, mut data, mut previous) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for &byte in stream {
        match (std::mem::replace(&mut previous, byte), byte) {
            (b'\r', b'\n') => {}
            (_, b'\r' | b'\n') if line.is_empty() => events.push(std::mem::take(&mut data)),
            (_, b'\r' | b'\n') => {
                let value = line.strip_prefix(b"data: ").or(line.strip_prefix(b"data:"));
                if let Some(value) = value.or((line == b"data").then_some(&[])) {
                    data.extend([value, b"\n"].concat());
                }
                line.clear();
            }
            _ => line.push(byte),
        }
    }
    let messages = |mut data: Vec<u8>| {
        data.pop();
        Some(Message::parse(data.into()).ok()?.into_frames().map(|frame| frame.line()).collect())
    };
    events.into_iter().filter(|data| !data.trim_ascii().is_empty()).map(messages).collect()
}

fn read_lines(chunks: &[Bytes], limit: usize) -> Vec<Result<Bytes, MessageId>> {
    let source = StreamReader::new(stream::iter(chunks.iter().cloned().map(std::io::Result::Ok)));
    let lines = lines::read(source, limit, &Account::unlimited());
    let lines = lines.map(|line| line.unwrap().map_err(|(_, message_id)| message_id));
    lines.collect().now_or_never().unwrap()
}

fn plain_lines(stream: &Bytes, limit: usize) -> Vec<Result<Bytes, MessageId>> {
    let lines = stream.split(|byte| *byte == b'\n').map(|line| match line.len() > limit {
        true => Err(Outline::of(line)),
        false => Ok(stream.slice_ref(line.trim_prefix(BYTE_ORDER_MARK).trim_ascii())),
    });
    lines.filter(|line| !line.as_ref().is_ok_and(Bytes::is_empty)).collect()
}
