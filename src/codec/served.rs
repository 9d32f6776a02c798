//! A provider's API as the direct door serves it. It only translates: what a prompt may hold is for the gate
//! to say.

use std::fmt::Write;

use serde_json::Value;

use crate::domain::{Answer, Prompt, Refusal, Tokens};

pub trait Served: Sync {
    fn decode_request(&self, request: Value) -> Result<(Prompt, Delivery), Refusal>;

    fn encode_answer(&self, answer: &Answer, tokens: Tokens, delivery: &Delivery) -> Value;

    /// The same as server-sent events. They come all at once, since none may leave before the review.
    fn encode_events(&self, answer: Value, delivery: &Delivery) -> String;
}

/// All that is kept of a request while it is in the gate.
#[derive(Default)]
pub struct Delivery {
    pub is_stream: bool,
    pub(super) with_usage: bool,
    /// The client will parse the text, so a model's refusal must not stand there.
    pub(super) wants_json: bool,
    /// Whether the client may later name an item of the answer by its id alone.
    pub(super) may_refer: bool,
    /// The request's stop sequence, if it has just one.
    pub(super) stop_sequence: Option<String>,
}

/// An event with a `type` is also named by it, without which some SDKs skip it.
pub(super) fn event_stream(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().fold(String::new(), |mut stream, event| {
        if let Some(name) = event["type"].as_str() {
            let _ = writeln!(stream, "event: {name}");
        }
        let _ = write!(stream, "data: {event}\n\n");
        stream
    })
}
