//! The agent's own model, envelopes, model servers and the direct door.

mod apis;
mod background;
mod children;
mod direct;
pub(crate) mod embeddings;
mod envelope;
mod own_model;
mod table;

use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::harness::messages::request;
use crate::harness::stage::Stage;

pub(crate) const TOKEN: &str = "a-token-of-some-length";

fn submit(id: i32, envelope: &Value, text: &str) -> Value {
    let arguments = json!({"id": envelope["result"]["structuredContent"]["id"], "text": text});
    request(id, "tools/call", json!({"name": "sluice_submit_answer", "arguments": arguments}))
}

fn answer(text: &str) -> Value {
    json!({"role": "assistant", "content": {"type": "text", "text": text}, "model": "own"})
}

pub(crate) fn chat(text: &str) -> Value {
    json!({"model": "any", "messages": [{"role": "user", "content": text}], "max_tokens": 100})
}

impl Stage {
    /// The server's chat completion. It gives the status and the body.
    pub(crate) fn complete(&self, body: Value) -> JoinHandle<(u16, Value)> {
        self.post("/v1/chat/completions", body)
    }

    /// The server's request to the direct door.
    pub(crate) fn post(&self, path: &str, body: impl ToString) -> JoinHandle<(u16, Value)> {
        let url = self.sluice.url("docs").replace("/mcp/docs", path);
        let sent = crate::harness::http().post(url).bearer_auth(TOKEN).body(body.to_string()).send();
        tokio::spawn(async move {
            let response = sent.await.unwrap();
            (response.status().as_u16(), response.json().await.unwrap())
        })
    }
}

/// A server's keys, with the direct door.
fn rules(more: &str) -> String {
    format!("sampling: auto, direct: {{token: {TOKEN}}}, {more}")
}
