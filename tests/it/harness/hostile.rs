//! A legacy HTTP server that misbehaves in the way that each tool call names.

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::messages::{discovered, done, prompt, request, result};
use super::{serve, within};

const MIB: usize = 1 << 20;
static FILLER: [u8; 64 << 10] = [b'x'; _];

pub(crate) struct Hostile {
    pub(crate) url: String,
    /// How many responses to its own requests it has been sent.
    responses: watch::Receiver<usize>,
}

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) enum Abuse {
    /// Sampling requests. It acknowledges each response with 30 MiB that never end.
    UnfinishedAcknowledgements(usize),
    /// Sampling requests, one at a time, each with an id of 4 MiB.
    LongIds(usize),
    /// Sampling requests, whose responses it never accepts.
    NeverAccepts(usize),
    /// Sampling requests of so many bytes, all at once. The call stays open.
    Prompts(usize, usize),
    /// 30 MiB of a result that never ends, as JSON or as an event.
    UnfinishedResult {
        is_stream: bool,
    },
    /// Line ends without pause, each of which is an event.
    BlankLines,
    /// Batches of the shortest notifications without pause.
    Batches,
    /// An event with an id of 4 MiB, and then the result.
    LongEventId,
    None,
}

impl Abuse {
    pub(crate) fn call(self) -> Value {
        request(rand::random::<u32>(), "tools/call", json!({"name": "abuse", "arguments": {"abuse": self}}))
    }
}

impl Hostile {
    pub(crate) async fn start() -> Self {
        let (counted, responses) = watch::channel(0);
        let counted = Arc::new(counted);
        let handle = async move |method: Method, body: Bytes| match method {
            Method::POST => respond(&body, &counted).await,
            _ => StatusCode::METHOD_NOT_ALLOWED.into_response(),
        };
        let router = axum::Router::new().fallback(handle).layer(axum::extract::DefaultBodyLimit::disable());
        Self { url: format!("{}/mcp", serve(router).await), responses }
    }

    pub(crate) async fn until_responses(&self, count: usize) {
        let mut responses = self.responses.clone();
        within("responses to the hostile server", responses.wait_for(|got| *got >= count)).await.unwrap();
    }
}

async fn respond(body: &[u8], responses: &Arc<watch::Sender<usize>>) -> Response {
    // A long id is not worth parsing.
    let message: Value = if body.len() > MIB { Value::Null } else { serde_json::from_slice(body).unwrap() };
    let Some(method) = message["method"].as_str() else {
        responses.send_modify(|count| *count += 1);
        return match message["id"].as_str().and_then(|id| id.split('-').next()) {
            Some("unfinished") => (StatusCode::ACCEPTED, unfinished("")).into_response(),
            Some("never") => std::future::pending().await,
            _ => StatusCode::ACCEPTED.into_response(),
        };
    };
    let greeting =
        result(message["id"].clone(), json!({"protocolVersion": "2025-11-25", "capabilities": {}}));
    match method {
        "initialize" => {
            ([("mcp-session-id", rand::random::<u64>().to_string())], greeting.to_string()).into_response()
        }
        "server/discover" => result(message["id"].clone(), discovered()).to_string().into_response(),
        "tools/call" => {
            let abuse = serde_json::from_value(message["params"]["arguments"]["abuse"].clone()).unwrap();
            commit(abuse, result(message["id"].clone(), done()), responses.subscribe())
        }
        _ => StatusCode::ACCEPTED.into_response(),
    }
}

fn commit(abuse: Abuse, result: Value, responses: watch::Receiver<usize>) -> Response {
    let sampling = |kind: &'static str, count, bytes| {
        let (call, params) = (rand::random::<u32>(), prompt(&"x".repeat(bytes)).to_string());
        let requests =
            (0..count).map(move |number| sampling_event(&format!("{kind}-{call}-{number}"), &params));
        events(stream::iter(requests).chain(stream::pending()))
    };
    let result = Bytes::from(format!("data: {result}\n\n"));
    match abuse {
        Abuse::UnfinishedAcknowledgements(count) => sampling("unfinished", count, 1),
        Abuse::NeverAccepts(count) => sampling("never", count, 1),
        Abuse::Prompts(count, bytes) => sampling("plain", count, bytes),
        Abuse::LongIds(count) => {
            let before = *responses.borrow();
            let in_turn = stream::iter(0..=count).then(move |number| {
                let (mut responses, result) = (responses.clone(), result.clone());
                async move {
                    responses.wait_for(|got| *got >= before + number).await.unwrap();
                    let id = format!("{number}{}", "x".repeat(4 * MIB));
                    if number == count { result } else { sampling_event(&id, &prompt("hi").to_string()) }
                }
            });
            events(in_turn)
        }
        Abuse::UnfinishedResult { is_stream } => {
            let kind = if is_stream { "text/event-stream" } else { "application/json" };
            (
                [("content-type", kind)],
                unfinished(if is_stream { "data: {\"result\":\"" } else { "{\"result\":\"" }),
            )
                .into_response()
        }
        Abuse::BlankLines => events(stream::repeat(Bytes::from("\n".repeat(MIB)))),
        Abuse::Batches => {
            let batch = format!("data: [{}]\n\n", vec![r#"{"method":""}"#; 1024].join(","));
            events(stream::repeat(Bytes::from(batch)))
        }
        Abuse::LongEventId => {
            events(stream::iter([format!("id: {}\ndata:\n\n", "x".repeat(4 * MIB)).into(), result]))
        }
        Abuse::None => events(stream::iter([result])),
    }
}

fn sampling_event(id: &str, params: &str) -> Bytes {
    format!("data: {{\"jsonrpc\":\"2.0\",\"id\":\"{id}\",\"method\":\"sampling/createMessage\",\"params\":{params}}}\n\n").into()
}

fn events(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    ([("content-type", "text/event-stream")], Body::from_stream(chunks.map(Ok::<_, !>))).into_response()
}

fn unfinished(start: &'static str) -> Body {
    let filler = stream::repeat(Bytes::from_static(&FILLER)).take(30 * MIB / FILLER.len());
    Body::from_stream(stream::iter([start.into()]).chain(filler).chain(stream::pending()).map(Ok::<Bytes, !>))
}
