//! Streamable HTTP towards the agent.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use http::header::{self, HeaderValue};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Incoming;
use tokio::time::timeout;

use super::output::{Output, Outputs, Rejection};
use super::round_trip::Resumer;
use super::route::Route;
use super::{Proxy, direct, origin};
use crate::mcp::{Frame, Message, Outline, Remains, Unreadable, build, code};
use crate::net::body::{BodyFault, read_body};
use crate::transport::{Head, let_others_read};

pub type Body = Either<Full<Bytes>, StreamBody<BoxStream<'static, Result<hyper::body::Frame<Bytes>, !>>>>;

pub(super) const BODY_TIMEOUT: Duration = Duration::from_mins(1);
/// A stream's head waits this long for its first event, so that a quick call is one write.
const HEAD_DELAY: Duration = Duration::from_millis(10);

pub async fn handle(proxy: &Proxy, request: Request<Incoming>) -> Response<Body> {
    if request.uri().path().starts_with("/v1/") {
        return Box::pin(direct::handle(proxy, request)).await;
    }
    let response = dispatch(proxy, request).await.unwrap_or_else(|rejection| whole(rejection.answer(None)));
    let_others_read().await;
    response
}

async fn dispatch(proxy: &Proxy, request: Request<Incoming>) -> Result<Response<Body>, Rejection> {
    let (parts, body) = request.into_parts();
    origin::check(&parts.headers, &proxy.gate.config.now().allowed_hosts)?;
    let route = &find_route(proxy, parts.uri.path())?;
    match parts.method {
        Method::POST => Ok(match read_message(route, &parts.headers, body).await? {
            Ok(Message::One(message)) => {
                respond(route.post(message.clone(), parts.headers.into(), Resumer::Agent), Some(message))
                    .await
            }
            Ok(Message::Batch(messages)) => {
                respond(route.post_batch(messages, parts.headers.into()), None).await
            }
            Err(error) => whole(Output::Whole(StatusCode::BAD_REQUEST.into(), Some(error))),
        }),
        Method::GET => Ok(respond(route.get(parts.headers), None).await),
        Method::DELETE => Box::pin(route.delete(&parts.headers)).await.map(whole),
        _ => {
            Err(Rejection::invalid(StatusCode::METHOD_NOT_ALLOWED, "Sluice: MCP uses POST, GET and DELETE."))
        }
    }
}

fn find_route(proxy: &Proxy, path: &str) -> Result<Arc<Route>, Rejection> {
    let routes = proxy.routes.read();
    let route = match path.trim_end_matches('/').strip_prefix("/mcp") {
        Some("") if routes.len() == 1 => routes.values().next(),
        Some(rest) => rest.strip_prefix('/').and_then(|name| routes.get(name)),
        None => None,
    };
    route.cloned().ok_or_else(|| {
        let mut paths: Vec<_> = routes.keys().map(|name| format!("/mcp/{name}")).collect();
        paths.sort();
        Rejection::invalid(
            StatusCode::NOT_FOUND,
            format!("Sluice: no server has this path. Use {}.", paths.join(" or ")),
        )
    })
}

/// The message, or the error that answers a body which is not one.
async fn read_message(
    route: &Route,
    headers: &HeaderMap,
    body: Incoming,
) -> Result<Result<Message, Frame>, Rejection> {
    // A page can send other types without a preflight.
    let kind = headers.get(header::CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..16));
    if !kind.is_some_and(|kind| kind.eq_ignore_ascii_case(b"application/json"))
        || headers.contains_key(header::CONTENT_ENCODING)
    {
        return Err(Rejection::invalid(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "Sluice: the body must be uncompressed application/json.",
        ));
    }
    let limit = route.limits.message_bytes.0;
    match timeout(BODY_TIMEOUT, read_body(body, limit)).await {
        Ok(Ok(bytes)) => {
            Ok(Message::parse(bytes.clone()).map_err(|cause| unreadable(&cause, Outline::of(&bytes))))
        }
        Ok(Err(BodyFault::TooLarge)) => Err(Rejection::invalid(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("Sluice: the message {}.", Unreadable::TooLarge(limit)),
        )),
        Ok(Err(BodyFault::Broken(_))) | Err(_) => {
            Err(Rejection::invalid(StatusCode::REQUEST_TIMEOUT, "Sluice: the body did not arrive."))
        }
    }
}

/// The error for a message of the agent's that cannot be read.
pub(super) fn unreadable(cause: &Unreadable, remains: Remains) -> Frame {
    let code = if matches!(cause, Unreadable::Encoding | Unreadable::Syntax { .. }) {
        code::PARSE
    } else {
        code::INVALID_REQUEST
    };
    let id = if let Remains::Request(id) = &remains { id } else { "null" };
    build::error(id, code, &format!("Sluice: the message {cause}."))
}

async fn respond(mut outputs: Outputs, message: Option<Frame>) -> Response<Body> {
    let (mut head, first) = match outputs.next().await {
        Some(output @ (Output::Whole(..) | Output::Batch(..))) => return whole(output),
        Some(Output::Head(head)) => (head, timeout(HEAD_DELAY, outputs.next()).await.ok().flatten()),
        first => (Head::default(), first),
    };
    let encode = move |output| match output {
        Output::Batch(_, array) => Some([b"event: message\ndata: ", &array[..], b"\n\n"].concat().into()),
        output => output.into_event(message.as_ref()).map(|event| event.into_sse()),
    };
    let chunks = stream::iter(first).chain(outputs).filter_map(move |output| future::ready(encode(output)));
    head.headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache"));
    head.headers.entry("x-accel-buffering").or_insert(HeaderValue::from_static("no"));
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    response(
        head,
        Either::Right(StreamBody::new(chunks.map(|chunk| Ok(hyper::body::Frame::data(chunk))).boxed())),
    )
}

fn whole(output: Output) -> Response<Body> {
    let (mut head, body) = match output {
        Output::Whole(head, frame) => (head, frame.map(|frame| frame.bytes().clone())),
        Output::Batch(status, array) => (status.into(), Some(array)),
        Output::Head(_) | Output::Event(_) => (Head::default(), None),
    };
    if body.is_some() {
        head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    response(head, Either::Left(Full::new(body.unwrap_or_default())))
}

fn response(head: Head, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
    response
}
