//! Turns an HTTP response into frames. What cannot be classified goes no further.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::header::{self, HeaderName};
use http::{HeaderMap, Response, StatusCode};
use hyper::body::Body as _;

use super::{Body, Decoder, Event, Fault, Head, Reply};
use crate::mcp::{Message, MessageId, Unreadable};
use crate::net::body::{BodyFault, read_body, root_cause};
use crate::net::client::ResponseBody;

pub(super) async fn read(response: Response<ResponseBody>, limit: usize) -> Result<Reply, Fault> {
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
        Body::Events(EventStream { body: Some(body), decoder: Decoder::new(limit) }.boxed())
    } else {
        match read_body(body, limit).await {
            Ok(bytes) => whole(status, bytes)?,
            Err(BodyFault::TooLarge) => {
                return Err(Fault::Unreadable(Unreadable::TooLarge(limit), MessageId::Unknown));
            }
            Err(BodyFault::Broken(cause)) => return Err(Fault::Broken(cause)),
        }
    };
    Ok(Reply { head: Head { status, headers }, body })
}

fn whole(status: StatusCode, bytes: Bytes) -> Result<Body, Fault> {
    match Message::parse(bytes.clone()) {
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
            if let Some(event) = self.decoder.take() {
                return Poll::Ready(Some(event));
            }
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
