//! Turns an HTTP response into frames. What cannot be classified goes no further.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::header::{self, HeaderName};
use http::{HeaderMap, Response, StatusCode};
use hyper::body::Body as _;
use tokio::task::coop;

use super::{Body, Decoder, Event, Fault, Head, Reply, parse_counted};
use crate::limits::Account;
use crate::mcp::{Message, MessageId, Unreadable};
use crate::net::body::{BodyFault, read_body, read_body_in_time, root_cause};
use crate::net::client::ResponseBody;

/// A body that holds no result can only explain an error, so it is worth neither much memory nor much time.
const EXPLANATION_BYTES: usize = 16 << 10;
const EXPLANATION_TIMEOUT: Duration = Duration::from_secs(1);

/// What a body that is not a stream may hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expected {
    Response,
    Explanation,
}

pub(super) async fn read(
    response: Response<ResponseBody>,
    expected: Expected,
    limit: usize,
    memory: &Account,
) -> Result<Reply, Fault> {
    let (parts, body) = response.into_parts();
    let (status, mut headers) = (parts.status, parts.headers);
    let has =
        |name, test: fn(&[u8]) -> bool| headers.get_all(name).iter().any(|value| test(value.as_bytes()));
    if has(header::CONTENT_ENCODING, |coding| !coding.eq_ignore_ascii_case(b"identity")) {
        return Err(Fault::Unsupported(
            "sent a compressed body, though asked not to; Sluice cannot check it".into(),
        ));
    }
    let is_sse = has(header::CONTENT_TYPE, |kind| {
        kind.get(..17).is_some_and(|kind| kind.eq_ignore_ascii_case(b"text/event-stream"))
    });
    strip(&mut headers);
    let body = if is_sse && status.is_success() {
        Body::Events(EventStream { body: Some(body), decoder: Decoder::new(limit, memory) }.boxed())
    } else if expected == Expected::Explanation {
        let bytes = Box::pin(read_body_in_time(body, EXPLANATION_BYTES, memory, EXPLANATION_TIMEOUT)).await;
        whole(status, bytes.unwrap_or_default(), memory)?
    } else {
        match read_body(body, limit, memory).await {
            Ok(bytes) => whole(status, bytes, memory)?,
            Err(BodyFault::NoMemory) => {
                return Err(Fault::Unreadable(Unreadable::NoMemory, MessageId::Unknown));
            }
            Err(BodyFault::TooLarge) => {
                return Err(Fault::Unreadable(Unreadable::TooLarge(limit), MessageId::Unknown));
            }
            Err(BodyFault::Broken(cause)) => return Err(Fault::Broken(cause)),
        }
    };
    Ok(Reply { head: Head { status, headers }, body })
}

fn whole(status: StatusCode, bytes: Bytes, memory: &Account) -> Result<Body, Fault> {
    match parse_counted(bytes.clone(), memory) {
        Ok(Message::One(frame)) if frame.is_response() => Ok(Body::Whole(frame)),
        _ if !status.is_success() => Ok(Body::Rejected(describe(status, &bytes))),
        Ok(message) => {
            Ok(Body::Events(stream::iter(message.into_frames().map(|frame| Ok(frame.into()))).boxed()))
        }
        Err(_) if bytes.is_empty() || status == StatusCode::ACCEPTED => Ok(Body::Empty),
        Err(cause) => Err(Fault::Unreadable(cause, MessageId::Unknown)),
    }
}

/// Quotes the body only if it is a short line of plain words, such as "Invalid Host header".
fn describe(status: StatusCode, body: &[u8]) -> String {
    let is_plain = |text: &&str| {
        (1..=200).contains(&text.len()) && !text.contains(|c: char| c.is_control() || "{<".contains(c))
    };
    match str::from_utf8(body.trim_ascii()).ok().filter(is_plain) {
        Some(text) => format!("answered HTTP {status}: {text}"),
        None => format!("answered HTTP {status}"),
    }
}

fn strip(headers: &mut HeaderMap) {
    let goes = |name: &&HeaderName| is_hop_by_hop(name) || matches!(name.as_str(), "location" | "alt-svc");
    while let Some(name) = headers.keys().find(goes).cloned() {
        headers.remove(name);
    }
}

/// Headers of one connection, or of a body that Sluice frames anew.
pub(super) fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
            | "http2-settings"
            | "content-length"
            | "content-type"
            | "content-encoding"
    )
}

struct EventStream {
    body: Option<ResponseBody>,
    decoder: Decoder,
}

impl Stream for EventStream {
    type Item = Result<Event, Fault>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            // One read can hold thousands of events, and the relay shares this thread.
            let budget = ready!(coop::poll_proceed(context));
            if let Some(event) = self.decoder.take() {
                budget.made_progress();
                return Poll::Ready(Some(event));
            }
            drop(budget);
            let Some(body) = &mut self.body else { return Poll::Ready(None) };
            match ready!(Pin::new(body).poll_frame(context)) {
                Some(Ok(part)) => self.decoder.feed(part.into_data().unwrap_or_default()),
                Some(Err(error)) => {
                    self.body = None;
                    return Poll::Ready(Some(Err(Fault::Broken(root_cause(&error)))));
                }
                None => {
                    self.body = None;
                    self.decoder.finish();
                }
            }
        }
    }
}
