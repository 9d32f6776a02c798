//! Streamable HTTP towards the agent.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use http::header::{self, HeaderValue};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::{Body as _, Incoming};
use tokio::time::timeout;

use super::batch::post_batch;
use super::{origin, unreadable};
use crate::limits::Shortage;
use crate::mcp::{Frame, Message, Unreadable, with_guard};
use crate::net::body::{BodyFault, REQUEST_BODY_TIMEOUT, discard, read_body_in_time};
use crate::net::inbound::Inbound;
use crate::relay::bridge::Bridge;
use crate::relay::driver::Route;
use crate::relay::output::{Output, Outputs, Rejection};
use crate::relay::routes::Relay;
use crate::relay::upstream::request::Resumer;
use crate::transport::{Head, let_others_read};

pub type Body = Either<Full<Bytes>, StreamBody<BoxStream<'static, Result<hyper::body::Frame<Bytes>, !>>>>;

/// A stream's head waits this long for its first event, so that a quick call is one write.
const HEAD_DELAY: Duration = Duration::from_millis(10);

pub async fn handle(relay: &Relay, request: Request<Incoming>, inbound: &Inbound) -> Response<Body> {
    let response =
        serve(relay, request, inbound).await.unwrap_or_else(|rejection| whole(rejection.into_output(None)));
    let_others_read().await;
    response
}

async fn serve(
    relay: &Relay,
    request: Request<Incoming>,
    inbound: &Inbound,
) -> Result<Response<Body>, Rejection> {
    let (parts, body) = request.into_parts();
    origin::check(&parts.headers, &relay.gate.config.now().allowed_hosts)?;
    let bridge = &find_route(relay, parts.uri.path())?;
    let route = &bridge.route;
    inbound.charge_to(&route.accounts, body.size_hint().lower()).map_err(unavailable)?;
    match parts.method {
        Method::POST => Ok(match read_message(route, &parts.headers, body).await? {
            Ok(Message::One(message)) => {
                respond(bridge.post(message.clone(), parts.headers.into(), Resumer::Agent), Some(message))
                    .await
            }
            Ok(Message::Batch(messages)) => {
                respond(post_batch(bridge, messages, parts.headers.into()), None).await
            }
            Err(error) => whole(Output::Whole(StatusCode::BAD_REQUEST.into(), Some(error))),
        }),
        Method::GET => Ok(respond(bridge.get(parts.headers), None).await),
        Method::DELETE => Box::pin(bridge.delete(&parts.headers)).await.map(whole),
        _ => {
            Err(Rejection::invalid(StatusCode::METHOD_NOT_ALLOWED, "Sluice: MCP uses POST, GET and DELETE."))
        }
    }
}

fn find_route(relay: &Relay, path: &str) -> Result<Arc<Bridge>, Rejection> {
    let path = match &*relay.listen_token.read() {
        Some(token) => token.strip_from(path).ok_or_else(|| {
            Rejection::invalid(
                StatusCode::NOT_FOUND,
                "Sluice: begin the path with the listenToken, as in /<token>/mcp.",
            )
        })?,
        None => path,
    };
    let routes = relay.routes.read();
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
    mut body: Incoming,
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
    let (limit, memory) = (route.limits.message_bytes.0, &route.accounts.memory);
    match read_body_in_time(&mut body, limit, memory, REQUEST_BODY_TIMEOUT).await {
        Ok(bytes) => Ok(unreadable::parse(bytes, memory)),
        Err(BodyFault::NoMemory) => {
            discard(body, limit);
            Err(unavailable(Shortage::Memory))
        }
        Err(BodyFault::TooLarge) => Err(Rejection::invalid(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("Sluice: the message {}.", Unreadable::TooLarge(limit)),
        )),
        Err(BodyFault::Broken(_)) => {
            Err(Rejection::invalid(StatusCode::REQUEST_TIMEOUT, "Sluice: the body did not arrive."))
        }
    }
}

/// For a request that has not been read, and so has no id to answer under.
fn unavailable(shortage: Shortage) -> Rejection {
    Rejection { status: StatusCode::SERVICE_UNAVAILABLE, ..shortage.into() }
}

async fn respond(mut outputs: Outputs, message: Option<Frame>) -> Response<Body> {
    let (mut head, first) = match outputs.next().await {
        Some(output @ (Output::Whole(..) | Output::Batch(..))) => return whole(output),
        Some(Output::Head(head)) => (head, timeout(HEAD_DELAY, outputs.next()).await.ok().flatten()),
        first => (Head::default(), first),
    };
    let encode = move |output| match output {
        Output::Batch(_, array) => {
            Some(with_guard([b"event: message\ndata: ", &array[..], b"\n\n"].concat(), array))
        }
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
