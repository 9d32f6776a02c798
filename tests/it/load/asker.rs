//! An MCP server that runs by itself, in either era, and asks for as much as each call tells it to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::harness::messages::*;
use crate::harness::server::{Received, Server};
use crate::harness::stage::Transport;
use crate::harness::within;

pub(super) struct Asker {
    pub(super) keys: String,
    outcomes: mpsc::UnboundedReceiver<Outcome>,
}

/// Of a legacy sampling request.
pub(super) struct Outcome {
    /// `answered`, or the reason for the refusal.
    pub(super) ending: String,
    pub(super) took: Duration,
}

/// A call in which the server sends `count` requests at once, each with `text` repeated `times`.
pub(super) fn asking(count: usize, text: &str, times: usize) -> Value {
    let (id, arguments) = (rand::random::<u32>(), json!({"count": count, "text": text, "times": times}));
    // A name of its own, which must not become a metric's label.
    request(id, "tools/call", json!({"name": format!("tool-{id}"), "arguments": arguments}))
}

impl Asker {
    pub(super) async fn start(transport: Transport) -> Self {
        let (server, (report, outcomes)) = (Server::start(transport).await, mpsc::unbounded_channel());
        let (keys, mut state) = (server.keys.clone(), State { report, asked: HashMap::new(), ids: 0 });
        tokio::spawn(server.into_stream().map(move |received| state.take(received)).count());
        Self { keys, outcomes }
    }

    pub(super) async fn next(&mut self) -> Outcome {
        within("the end of a sampling request", self.outcomes.recv()).await.unwrap()
    }

    /// Waits for so many outcomes, which must all be the same.
    pub(super) async fn expect(&mut self, count: usize, ending: &str) {
        for _ in 0..count {
            assert_eq!(self.next().await.ending, ending);
        }
    }

    pub(super) fn forget_outcomes(&mut self) {
        while self.outcomes.try_recv().is_ok() {}
    }
}

struct State {
    report: mpsc::UnboundedSender<Outcome>,
    /// A legacy call ends with the last of its requests.
    asked: HashMap<u64, (Arc<Received>, Instant)>,
    ids: u64,
}

impl State {
    fn take(&mut self, received: Received) {
        self.ids += 1;
        match received.json["method"].as_str() {
            Some("initialize") => received.accept(&format!("session-{}", self.ids)),
            Some("tools/call") => self.call(received),
            Some(_) if received.json.get("id").is_some() => received.reply(json!({})),
            Some(_) => {}
            None => self.response(&received.json),
        }
    }

    fn call(&mut self, call: Received) {
        let (params, number) = (call.params(), |key| call.params()["arguments"][key].as_u64().unwrap());
        let (count, text) = (number("count"), params["arguments"]["text"].as_str().unwrap());
        let text = text.repeat(number("times") as usize);
        if count == 0 || params.get("inputResponses").is_some() {
            return call.reply(done());
        }
        if params["_meta"].get(VERSION).is_some() {
            let inputs = (0..count).map(|key| (key.to_string(), sampling_input(&text))).collect();
            return call.reply(input_required(inputs, "state"));
        }
        let (call, params) = (Arc::new(call), prompt(&text).to_string());
        for _ in 0..count {
            self.ids += 1;
            let id = self.ids;
            self.asked.insert(id, (call.clone(), Instant::now()));
            call.send(format!(
                r#"{{"jsonrpc":"2.0","id":{id},"method":"sampling/createMessage","params":{params}}}"#
            ));
        }
    }

    fn response(&mut self, response: &Value) {
        let Some((call, sent)) = response["id"].as_u64().and_then(|id| self.asked.remove(&id)) else {
            return;
        };
        let ending = match response.get("result") {
            Some(_) => "answered",
            None => response["error"]["data"]["reason"].as_str().unwrap_or("failed"),
        };
        let _ = self.report.send(Outcome { ending: ending.into(), took: sent.elapsed() });
        Arc::into_inner(call).into_iter().for_each(|call| call.reply(done()));
    }
}
