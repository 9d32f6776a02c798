//! An MCP server whose every move is the test's, on either transport.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;
use futures::channel::mpsc;
use http::{HeaderMap, Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};

use super::stage::Transport;
use super::{eventually, messages, serve, within};

/// An error breaks the stream off, as a crash would.
type Pipe = mpsc::UnboundedSender<std::io::Result<Bytes>>;

pub(crate) struct Server {
    /// The keys with which a config reaches it.
    pub(crate) keys: String,
    pub(crate) url: String,
    transport: Transport,
    received: mpsc::UnboundedReceiver<Received>,
    /// The newest GET stream, or the newest child's stdout.
    unasked: watch::Receiver<Option<Pipe>>,
    is_modern: Arc<AtomicBool>,
}

/// Hands messages to the test, but for the probe by which Sluice learns the server's era.
#[derive(Clone)]
struct ToTest {
    messages: mpsc::UnboundedSender<Received>,
    is_modern: Arc<AtomicBool>,
}

pub(crate) struct Received {
    pub(crate) json: Value,
    pub(crate) text: String,
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    transport: Transport,
    response: Mutex<Option<oneshot::Sender<Response>>>,
    stream: Mutex<Option<Pipe>>,
}

impl Server {
    pub(crate) async fn start(transport: Transport) -> Self {
        let ((messages, received), (opened, unasked)) = (mpsc::unbounded(), watch::channel(None));
        let is_modern = Arc::new(AtomicBool::new(true));
        let to_test = ToTest { messages, is_modern: is_modern.clone() };
        let (url, keys) = match transport {
            Transport::Http => {
                let url = format!("{}/mcp", serve(http_server(to_test, opened)).await);
                (url.clone(), format!("url: '{url}'"))
            }
            Transport::Stdio => {
                // The child only carries its pipes to the test.
                let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
                let bridge = format!(
                    "exec 3<>/dev/tcp/127.0.0.1/{}; cat <&3 & cat <&0 >&3 & wait -n; kill 0",
                    listener.local_addr().unwrap().port()
                );
                tokio::spawn(stdio_server(listener, to_test, opened));
                (String::new(), format!("command: bash, args: [-c, '{bridge}']"))
            }
        };
        Self { keys, url, transport, received, unasked, is_modern }
    }

    pub(crate) fn turn_down_the_probe(&self) {
        self.is_modern.store(false, Ordering::Relaxed);
    }

    pub(crate) async fn receive(&mut self) -> Received {
        within("a message to the server", self.received.next()).await.unwrap()
    }

    /// For a server that may be left alone for any length of time.
    pub(crate) fn into_stream(self) -> impl futures::Stream<Item = Received> {
        self.received
    }

    pub(crate) async fn expect(&mut self, method: &str) -> Received {
        let received = self.receive().await;
        assert_eq!(received.json["method"], method, "{} {}", received.method, received.text);
        received
    }

    /// Sends a message that is tied to no request.
    pub(crate) async fn push(&mut self, message: impl ToString) {
        self.push_bytes(frame(self.transport, &message.to_string())).await;
    }

    pub(crate) async fn push_bytes(&mut self, bytes: impl Into<Bytes>) {
        let open = self.unasked.wait_for(|pipe| pipe.as_ref().is_some_and(|pipe| !pipe.is_closed()));
        within("a GET stream", open)
            .await
            .unwrap()
            .as_ref()
            .unwrap()
            .unbounded_send(Ok(bytes.into()))
            .unwrap();
    }

    /// Pushes a request, and returns the response to it.
    pub(crate) async fn ask(&mut self, request: Value) -> Value {
        self.push(&request).await;
        let response = self.receive().await.json;
        assert_eq!(response["id"], request["id"], "{response}");
        response
    }

    /// Ends the GET stream, or the child.
    pub(crate) fn hang_up(&self) {
        self.unasked.borrow().as_ref().unwrap().close_channel();
    }
}

impl Received {
    pub(crate) fn params(&self) -> &Value {
        &self.json["params"]
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// Sends a message on this request's stream.
    pub(crate) fn send(&self, message: impl ToString) {
        self.send_bytes(frame(self.transport, &message.to_string()));
    }

    pub(crate) fn send_bytes(&self, bytes: impl Into<Bytes>) {
        let _ = self.open_stream().unbounded_send(Ok(bytes.into()));
    }

    pub(crate) fn break_off(self) {
        let _ = self.open_stream().unbounded_send(Err(std::io::ErrorKind::ConnectionReset.into()));
    }

    pub(crate) fn reply(self, result: Value) {
        let response = messages::result(self.json["id"].clone(), result);
        self.finish(response);
    }

    /// Stdio has no `status`.
    pub(crate) fn fail(self, status: u16, code: i32) {
        let response = messages::error(self.json["id"].clone(), code);
        match self.transport {
            Transport::Stdio => self.finish(response),
            Transport::Http => self.respond((StatusCode::from_u16(status).unwrap(), response.to_string())),
        }
    }

    /// Answers an `initialize`.
    pub(crate) fn accept(self, session: &str) {
        self.accept_with(session, json!({"capabilities": {}}));
    }

    pub(crate) fn accept_with(self, session: &str, members: Value) {
        let result = messages::with(json!({"protocolVersion": "2025-11-25"}), members);
        let response = messages::result(self.json["id"].clone(), result);
        match self.transport {
            Transport::Stdio => self.finish(response),
            Transport::Http => self.respond((
                [("content-type", "application/json"), ("mcp-session-id", session)],
                response.to_string(),
            )),
        }
    }

    /// Sends the last message: as plain JSON, unless the stream has begun.
    pub(crate) fn finish(self, message: impl ToString) {
        if self.stream.lock().is_some() {
            return self.send(message);
        }
        self.respond(([("content-type", "application/json")], message.to_string()));
    }

    pub(crate) fn respond(&self, response: impl IntoResponse) {
        let _ = self.response.lock().take().unwrap().send(response.into_response());
    }

    /// Waits until Sluice has closed this request's connection.
    pub(crate) async fn abandoned(&self) {
        let is_closed = || match &*self.response.lock() {
            Some(response) => response.is_closed(),
            None => self.stream.lock().as_ref().unwrap().is_closed(),
        };
        eventually("the request to be abandoned", async || is_closed()).await;
    }

    fn open_stream(&self) -> Pipe {
        let mut stream = self.stream.lock();
        let open = || {
            let (pipe, response) = event_stream();
            self.respond(response);
            pipe
        };
        stream.get_or_insert_with(open).clone()
    }
}

impl ToTest {
    fn send(&self, received: Received) {
        let client = &received.params()["_meta"][messages::CLIENT_INFO]["name"];
        if received.json["method"] != "server/discover" || client != "sluice" {
            let _ = self.messages.unbounded_send(received);
        } else if self.is_modern.load(Ordering::Relaxed) {
            received.reply(messages::discovered());
        } else {
            received.fail(400, -32601);
        }
    }
}

fn frame(transport: Transport, message: &str) -> String {
    match transport {
        Transport::Http => format!("event: message\ndata: {message}\n\n"),
        Transport::Stdio => format!("{message}\n"),
    }
}

fn event_stream() -> (Pipe, Response) {
    let (pipe, chunks) = mpsc::unbounded();
    (pipe, ([("content-type", "text/event-stream")], Body::from_stream(chunks)).into_response())
}

/// It opens a plain GET and accepts what needs no answer by itself. All else waits for the test.
fn http_server(to_test: ToTest, opened: watch::Sender<Option<Pipe>>) -> axum::Router {
    // One session's GET must not end another's.
    let (opened, streams) = (Arc::new(opened), Arc::new(Mutex::new(Vec::new())));
    let handle = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
        assert_eq!(headers.len(), headers.keys_len(), "a header is repeated: {headers:?}");
        if method == Method::GET
            && headers.contains_key("mcp-session-id")
            && !headers.contains_key("last-event-id")
        {
            let (pipe, response) = event_stream();
            let mut streams = streams.lock();
            streams.retain(|stream: &Pipe| !stream.is_closed());
            streams.push(pipe.clone());
            opened.send_replace(Some(pipe));
            return response;
        }
        let (text, (response, given)) = (String::from_utf8(body.into()).unwrap(), oneshot::channel());
        let json: Value = serde_json::from_str(&text).unwrap_or_default();
        // Some valid JSON, such as half of a surrogate pair, is more than `Value` can hold.
        let is_request = (json.is_null() && !text.is_empty())
            || (json.get("id").is_some() && json.get("method").is_some());
        let waits = method == Method::GET || is_request;
        let (response, stream) = (Mutex::new(Some(response)), Mutex::default());
        to_test.send(Received {
            json,
            text,
            method,
            path: uri.to_string(),
            headers,
            transport: Transport::Http,
            response,
            stream,
        });
        if waits {
            given.await.unwrap_or_else(|_| StatusCode::GONE.into_response())
        } else {
            StatusCode::ACCEPTED.into_response()
        }
    };
    axum::Router::new().fallback(handle).layer(axum::extract::DefaultBodyLimit::disable())
}

async fn stdio_server(listener: TcpListener, to_test: ToTest, opened: watch::Sender<Option<Pipe>>) {
    while let Ok((socket, _)) = listener.accept().await {
        socket.set_nodelay(true).unwrap();
        let ((reader, mut writer), (pipe, mut chunks), to_test) =
            (socket.into_split(), mpsc::unbounded(), to_test.clone());
        opened.send_replace(Some(pipe.clone()));
        tokio::spawn(async move {
            while let Some(Ok(chunk)) = chunks.next().await {
                let _ = writer.write_all(&chunk).await;
            }
        });
        tokio::spawn(async move {
            let mut lines = BufReader::new(reader).lines();
            while let Ok(Some(text)) = lines.next_line().await {
                to_test.send(Received {
                    json: serde_json::from_str(&text).unwrap_or(json!(null)),
                    text,
                    method: Method::POST,
                    path: String::new(),
                    headers: HeaderMap::new(),
                    transport: Transport::Stdio,
                    response: Mutex::default(),
                    stream: Mutex::new(Some(pipe.clone())),
                });
            }
            pipe.close_channel();
        });
    }
}
