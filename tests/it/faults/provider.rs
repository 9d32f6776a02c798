//! A provider in OpenAI's format, which bills every call that it begins, whatever becomes of its reply.

use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::request::Parts;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::journal::{Journal, ModelCall, STAMP, UNSCREENED, answer_to, number_after, request_in};
use super::port::{Peer, json_response};

const INPUT_TOKENS: u64 = 40;
/// So that a fault always finds calls under way.
const LONGEST_THOUGHT_MS: u64 = 150;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mood {
    Well,
    Stalling,
    Resetting,
    Limiting,
    IgnoringTheCap,
}

pub(super) struct Provider {
    journal: Arc<Journal>,
    pub(super) mood: watch::Sender<Mood>,
}

impl Provider {
    pub(super) fn new(journal: &Arc<Journal>) -> Arc<Self> {
        Arc::new(Self { journal: journal.clone(), mood: watch::Sender::new(Mood::Well) })
    }
}

impl Peer for Provider {
    async fn respond(&self, _: Parts, chat: Value) -> Option<Response> {
        let (prompt, mood) = (chat["messages"].to_string(), *self.mood.borrow());
        let (number, cap) = (request_in(&prompt).unwrap(), chat["max_tokens"].as_u64().unwrap());
        let output_tokens = if mood == Mood::IgnoringTheCap { cap * 50 } else { cap };
        let call = ModelCall {
            billed_tokens: if mood == Mood::Limiting { 0 } else { INPUT_TOKENS + output_tokens },
            was_screened: !prompt.contains(UNSCREENED),
            stamp: number_after(STAMP, &prompt),
        };
        self.journal.note(number, |request| request.model_calls.push(call));
        // The errors of real providers quote the prompt too.
        let error = || json_response(&json!({"error": {"message": prompt}}));
        match mood {
            Mood::Resetting => return None,
            Mood::Limiting => return Some((StatusCode::TOO_MANY_REQUESTS, error()).into_response()),
            Mood::Stalling => drop(self.mood.subscribe().wait_for(|mood| *mood != Mood::Stalling).await),
            Mood::Well | Mood::IgnoringTheCap => {
                tokio::time::sleep(Duration::from_millis(number as u64 % LONGEST_THOUGHT_MS)).await
            }
        }
        let message = json!({"role": "assistant", "content": answer_to(number)});
        Some(json_response(&json!({
            "choices": [{"message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": output_tokens},
        })))
    }
}
