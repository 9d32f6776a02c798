//! An MCP client whose every move is the test's, on either transport.

use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use super::messages::{self, VERSION};
use super::{http, within};

pub(crate) struct Agent {
    wire: Wire,
    inbox: mpsc::UnboundedReceiver<String>,
    to_inbox: mpsc::UnboundedSender<String>,
    last_post: Option<AbortHandle>,
    headers: HeaderMap,
}

enum Wire {
    Http { client: reqwest::Client, url: String, session: Arc<Mutex<Option<String>>> },
    Stdio(Option<ChildStdin>),
}

impl Agent {
    pub(crate) fn http(url: String) -> Self {
        let (to_inbox, inbox) = mpsc::unbounded_channel();
        Self {
            wire: Wire::Http { client: http(), url, session: Arc::default() },
            inbox,
            to_inbox,
            last_post: None,
            headers: HeaderMap::new(),
        }
    }

    pub(crate) fn stdio(stdin: ChildStdin, stdout: ChildStdout) -> Self {
        let (to_inbox, inbox) = mpsc::unbounded_channel();
        let (mut lines, deliver) = (BufReader::new(stdout).lines(), to_inbox.clone());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                let _ = deliver.send(line);
            }
        });
        Self { wire: Wire::Stdio(Some(stdin)), inbox, to_inbox, last_post: None, headers: HeaderMap::new() }
    }

    /// For every later request over HTTP.
    pub(crate) fn set_header(&mut self, name: &'static str, value: &str) {
        self.headers.insert(name, value.parse().unwrap());
    }

    /// Whatever comes back arrives through `receive`.
    pub(crate) async fn send(&mut self, message: impl ToString) {
        let text = message.to_string();
        if let Wire::Stdio(stdin) = &mut self.wire {
            return stdin.as_mut().unwrap().write_all(format!("{text}\n").as_bytes()).await.unwrap();
        }
        let json: Value = serde_json::from_str(&text).unwrap_or_default();
        let post = tokio::spawn(self.read(self.post(text)));
        self.last_post = Some(post.abort_handle());
        // As a real client does, so that what follows a notification cannot overtake it.
        if json.is_object() && (json.get("id").is_none() || json.get("method").is_none()) {
            within("a notification to be accepted", post).await.unwrap();
        }
    }

    pub(crate) async fn receive_text(&mut self) -> String {
        within("a message to the agent", self.inbox.recv()).await.unwrap()
    }

    pub(crate) async fn receive(&mut self) -> Value {
        serde_json::from_str(&self.receive_text().await).unwrap()
    }

    /// Opens the GET stream. Stdio needs none.
    pub(crate) async fn listen(&self) {
        if let Wire::Http { .. } = self.wire {
            let response = self.request(Method::GET).send().await.unwrap();
            assert_eq!(response.status(), 200);
            tokio::spawn(deliver(response, self.to_inbox.clone()));
        }
    }

    /// Gives up on the latest modern request, in the way of its transport.
    pub(crate) async fn abandon(&mut self, id: impl Into<Value>) {
        match self.wire {
            Wire::Http { .. } => self.disconnect(),
            Wire::Stdio(_) => self.send(messages::cancelled(id)).await,
        }
    }

    pub(crate) fn disconnect(&mut self) {
        self.last_post.take().unwrap().abort();
    }

    /// Ends the session, in the way of its transport.
    pub(crate) async fn leave(&mut self) {
        match &mut self.wire {
            Wire::Http { .. } => {
                assert!(self.request(Method::DELETE).send().await.unwrap().status().is_success())
            }
            Wire::Stdio(stdin) => drop(stdin.take()),
        }
    }

    pub(crate) fn request(&self, method: Method) -> RequestBuilder {
        let Wire::Http { client, url, session } = &self.wire else { panic!("this agent is not on HTTP") };
        let request = client
            .request(method, url)
            .header("accept", "application/json, text/event-stream")
            .headers(self.headers.clone());
        session.lock().iter().fold(request, |request, id| request.header("mcp-session-id", id))
    }

    pub(crate) fn post(&self, message: impl ToString) -> RequestBuilder {
        let text = message.to_string();
        let json: Value = serde_json::from_str(&text).unwrap_or_default();
        let mut request = self.request(Method::POST).header("content-type", "application/json").body(text);
        if let Some(version) = json["params"]["_meta"][VERSION].as_str() {
            request = request
                .header("mcp-protocol-version", version)
                .header("mcp-method", json["method"].as_str().unwrap());
            let name = ["name", "uri", "taskId"].iter().find_map(|key| json["params"][key].as_str());
            request = name.iter().fold(request, |request, name| request.header("mcp-name", *name));
        }
        request
    }

    fn read(&self, request: RequestBuilder) -> impl Future<Output = ()> + use<> {
        let Wire::Http { session, .. } = &self.wire else { panic!("this agent is not on HTTP") };
        let (session, inbox) = (session.clone(), self.to_inbox.clone());
        async move {
            let Ok(response) = request.send().await else { return };
            if let Some(id) = response.headers().get("mcp-session-id") {
                *session.lock() = Some(id.to_str().unwrap().into());
            }
            deliver(response, inbox).await;
        }
    }
}

/// A decoder of the test's own, so that Sluice's is not checked against itself.
async fn deliver(mut response: Response, inbox: mpsc::UnboundedSender<String>) {
    if response.headers().get("content-type").is_none_or(|kind| kind != "text/event-stream") {
        let body = response.text().await.unwrap();
        return drop((!body.is_empty()).then(|| inbox.send(body)));
    }
    let (mut line, mut data, mut last) = (Vec::new(), Vec::<String>::new(), 0);
    while let Ok(Some(chunk)) = response.chunk().await {
        for byte in chunk {
            match (std::mem::replace(&mut last, byte), byte) {
                (b'\r', b'\n') => continue,
                (_, b'\r' | b'\n') => {}
                _ => {
                    line.push(byte);
                    continue;
                }
            }
            let text = String::from_utf8(std::mem::take(&mut line)).unwrap();
            let value = text.strip_prefix("data: ").or(text.strip_prefix("data:"));
            data.extend(value.filter(|value| !value.is_empty()).map(String::from));
            if text.is_empty() && !data.is_empty() {
                let _ = inbox.send(std::mem::take(&mut data).join("\n"));
            }
        }
    }
}

/// Reads a stream until it has shown `part`, and returns all of it so far.
pub(crate) async fn read_until(response: &mut Response, part: &str) -> String {
    let mut seen = Vec::new();
    while !String::from_utf8_lossy(&seen).contains(part) {
        let chunk = within(part, response.chunk()).await.unwrap();
        seen.extend(chunk.unwrap_or_else(|| {
            panic!("the stream ended without {part:?}: {}", String::from_utf8_lossy(&seen))
        }));
    }
    String::from_utf8_lossy_owned(seen)
}
