//! One request and its right result, made ahead so that a call costs little more than its I/O.

use serde_json::{Value, json};

use crate::message::{Era, MODERN_VERSION, SAMPLING, TOOL};
use crate::work::{Shape, Work};

pub(crate) struct Script {
    pub(super) era: Era,
    pub(super) method: &'static str,
    /// The header lines in which a modern request mirrors its body.
    pub(super) mirrored: String,
    pub(super) params: String,
    pub(super) result: String,
    /// Only for an agent that answers sampling requests itself.
    pub(super) completion: Option<Completion>,
}

pub(super) struct Completion {
    pub(super) text: String,
    pub(super) result: String,
    /// The parameters of a modern call's second round, up to the value of its `requestState`.
    pub(super) retry: String,
}

impl Script {
    /// For an agent that cannot sample, whose call fails if it is asked to.
    pub(crate) fn new(era: Era, work: Work) -> Self {
        Self::with(era, work, false)
    }

    /// For an agent that answers at once, in the words of the `echo` model.
    pub(crate) fn answering(era: Era, work: Work) -> Self {
        Self::with(era, work, true)
    }

    fn with(era: Era, work: Work, can_sample: bool) -> Self {
        let (method, mut params) = match work.shape {
            Shape::Tools => ("tools/list", json!({"cursor": json!(work).to_string()})),
            Shape::Inverted => (SAMPLING, work.prompt().unwrap_or_default()),
            _ => ("tools/call", json!({"name": TOOL, "arguments": {"work": work}})),
        };
        if let Some(upload) = work.upload() {
            params["arguments"]["upload"] = upload;
        }
        let mut mirrored = String::new();
        if era == Era::Modern {
            params["_meta"] = meta(can_sample);
            let name = params["name"].as_str().map_or_default(|name| format!("mcp-name: {name}\r\n"));
            mirrored = format!("mcp-method: {method}\r\n{name}");
        }
        let completion = can_sample.then(|| Completion::new(work, params.clone()));
        Self {
            era,
            method,
            mirrored,
            params: params.to_string(),
            result: work.result(era).to_string(),
            completion,
        }
    }

    /// Allows for a proxy that writes the result anew, or adds members of its own.
    pub(super) fn is_met_by(&self, result: &Value) -> bool {
        serde_json::from_str(&self.result).is_ok_and(|expected| includes(result, &expected))
    }
}

impl Completion {
    fn new(work: Work, mut params: Value) -> Self {
        let result = work.completion();
        params["inputResponses"] = json!({TOOL: result});
        let mut retry = params.to_string();
        retry.replace_range(retry.len() - 1.., r#","requestState":"#);
        Self { text: work.answer(), result: result.to_string(), retry }
    }
}

pub(super) fn meta(can_sample: bool) -> Value {
    json!({
        "io.modelcontextprotocol/protocolVersion": MODERN_VERSION,
        "io.modelcontextprotocol/clientInfo": client_info(),
        "io.modelcontextprotocol/clientCapabilities": capabilities(can_sample),
    })
}

pub(super) fn client_info() -> Value {
    json!({"name": "bench", "version": "1"})
}

pub(super) fn capabilities(can_sample: bool) -> Value {
    if can_sample { json!({"sampling": {}}) } else { json!({}) }
}

fn includes(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            expected.iter().all(|(key, value)| actual.get(key).is_some_and(|actual| includes(actual, value)))
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual.iter().zip(expected).all(|(one, other)| includes(one, other))
        }
        _ => actual == expected,
    }
}
