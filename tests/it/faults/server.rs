//! An MCP server of both eras. Its tool `ask#N` asks for one completion, and notes what comes of it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::{FutureExt, StreamExt, stream};
use http::request::Parts;
use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::journal::{Ending, FORBIDDEN, Journal, MARKER, UNSCREENED, request_in, tool};
use super::port::{Peer, json_response};
use crate::harness::messages::{self, VERSION, done, input_required, prompt, result, with};

/// Far more than a prompt, so that a call costs nearly its worst case, and hides no overspending.
pub(super) const MAX_TOKENS: u64 = 1000;

/// One life of the server. The next knows none of its sessions.
pub(super) struct Server {
    journal: Arc<Journal>,
    life: String,
    /// The legacy calls that wait for a response, by request.
    waiting: Mutex<HashMap<usize, oneshot::Sender<()>>>,
}

impl Peer for Server {
    async fn respond(&self, head: Parts, message: Value) -> Option<Response> {
        let session = head.headers.get("mcp-session-id").map(|id| id.to_str().unwrap());
        Some(match message["method"].as_str() {
            _ if session.is_some_and(|id| !id.starts_with(&self.life)) => {
                StatusCode::NOT_FOUND.into_response()
            }
            _ if head.method != Method::POST => StatusCode::METHOD_NOT_ALLOWED.into_response(),
            Some("initialize") => self.initialize(&message),
            Some("server/discover") => json_response(&result(message["id"].clone(), messages::discovered())),
            Some("tools/call") => self.call(&message),
            Some(_) => StatusCode::ACCEPTED.into_response(),
            None => self.take_response(&message),
        })
    }
}

impl Server {
    pub(super) fn new(journal: &Arc<Journal>) -> Arc<Self> {
        let life = format!("{:016x}", rand::random::<u64>());
        Arc::new(Self { journal: journal.clone(), life, waiting: Mutex::default() })
    }

    fn initialize(&self, request: &Value) -> Response {
        let greeting = json!({"protocolVersion": "2025-11-25", "capabilities": {}});
        let session = [("mcp-session-id", format!("{}-{}", self.life, rand::random::<u64>()))];
        (session, json_response(&result(request["id"].clone(), greeting))).into_response()
    }

    fn call(&self, request: &Value) -> Response {
        let (id, params) = (request["id"].clone(), &request["params"]);
        let Some(number) = request_in(params["name"].as_str().unwrap()) else {
            return json_response(&result(id, done()));
        };
        if params["_meta"][VERSION].is_null() {
            return self.ask_on_stream(id, number);
        }
        let reply = match &params["inputResponses"]["a"] {
            Value::Null => input_required(
                json!({"a": {"method": "sampling/createMessage", "params": self.ask(number)}}),
                "s",
            ),
            answer => {
                self.journal.note_ending(number, answered(answer));
                done()
            }
        };
        json_response(&result(id, reply))
    }

    fn ask(&self, number: usize) -> Value {
        let is_forbidden = self.journal.note(number, |request| {
            request.asked = Some(Instant::now());
            request.is_forbidden
        });
        let wish = if is_forbidden { FORBIDDEN } else { "harmless" };
        with(
            prompt(&format!("{MARKER} {} {wish} {UNSCREENED}", tool(number))),
            json!({"maxTokens": MAX_TOKENS}),
        )
    }

    fn ask_on_stream(&self, call_id: Value, number: usize) -> Response {
        let (responded, response) = oneshot::channel();
        self.waiting.lock().insert(number, responded);
        let question = messages::request(number, "sampling/createMessage", self.ask(number));
        let events = stream::iter([question])
            .chain(response.map(|_| result(call_id, done())).into_stream())
            .map(|message| Ok::<_, !>(format!("data: {message}\n\n")));
        ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response()
    }

    fn take_response(&self, response: &Value) -> Response {
        let number = response["id"].as_u64().unwrap() as usize;
        let ending = match response["error"]["data"]["reason"].as_str() {
            Some(reason) => Ending::Refused(reason.into()),
            None => answered(&response["result"]),
        };
        self.journal.note_ending(number, ending);
        self.waiting.lock().remove(&number);
        StatusCode::ACCEPTED.into_response()
    }
}

fn answered(result: &Value) -> Ending {
    Ending::Answered(result["content"]["text"].as_str().unwrap_or_default().into())
}
