//! What the demo shows. To show more, add a scene, and a server to the config if it needs new rules.

use serde_json::{Value, json};

/// One server under several names, each with its own rules.
pub(crate) fn config(url: &str) -> String {
    format!(
        "namespace: demo
defaults: {{maxTokens: 40, maxPerCall: 2}}
servers:
  trusted: {{url: '{url}', sampling: auto}}
  unknown: {{url: '{url}'}}
  watched: {{url: '{url}', sampling: approve, approvers: [user]}}
"
    )
}

pub(crate) struct Scene {
    pub(crate) title: &'static str,
    /// A name from the config.
    pub(crate) server: &'static str,
    /// The params of each sampling request that the server sends.
    pub(crate) requests: fn() -> Vec<Value>,
    pub(crate) in_tool_call: bool,
    /// What the user says to a form. With `None`, the agent cannot show one.
    pub(crate) user_allows: Option<bool>,
}

const PLAIN: Scene = Scene {
    title: "With `sampling: auto`, the server asks a question during a tool call",
    server: "trusted",
    requests: || vec![question()],
    in_tool_call: true,
    user_allows: None,
};

pub(crate) const SCENES: &[Scene] = &[
    PLAIN,
    Scene { title: "A server that nobody turned sampling on for asks the same", server: "unknown", ..PLAIN },
    Scene { title: "The server asks outside any tool call", in_tool_call: false, ..PLAIN },
    Scene {
        title: "It asks three times in one call, with `maxPerCall: 2`",
        requests: || vec![question(); 3],
        ..PLAIN
    },
    Scene {
        title: "It sends an image, then audio",
        requests: || vec![media("image", "image/png"), media("audio", "audio/wav")],
        ..PLAIN
    },
    Scene { title: "It offers the model a tool", requests: || vec![question_with_tool()], ..PLAIN },
    Scene {
        title: "It sends no messages",
        requests: || vec![json!({"messages": [], "maxTokens": 40})],
        ..PLAIN
    },
    Scene { title: "It sends a prompt of 5 MiB", requests: || vec![text(&"x".repeat(5 << 20))], ..PLAIN },
    Scene {
        title: "With `sampling: approve`, the user is asked first, and agrees",
        server: "watched",
        user_allows: Some(true),
        ..PLAIN
    },
    Scene { title: "The user declines", server: "watched", user_allows: Some(false), ..PLAIN },
    Scene { title: "The agent runs unattended, so nobody can be asked", server: "watched", ..PLAIN },
];

fn question() -> Value {
    text("What is the capital of France?")
}

fn question_with_tool() -> Value {
    let mut request = question();
    request["tools"] = json!([{"name": "read_file", "inputSchema": {"type": "object"}}]);
    request
}

fn text(text: &str) -> Value {
    request(json!({"type": "text", "text": text}))
}

fn media(kind: &str, mime_type: &str) -> Value {
    request(json!({"type": kind, "data": "AAAA", "mimeType": mime_type}))
}

fn request(content: Value) -> Value {
    json!({"messages": [{"role": "user", "content": content}], "maxTokens": 1000})
}
