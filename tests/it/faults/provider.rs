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
pub(super) enum Behavior {
    Normal,
    Stalling,
    Resetting,
    Limiting,
    IgnoringTheCap,
}

pub(super) struct Provider {
    journal: Arc<Journal>,
    pub(super) behavior: watch::Sender<Behavior>,
}

impl Provider {
    pub(super) fn new(journal: &Arc<Journal>) -> Arc<Self> {
        Arc::new(Self { journal: journal.clone(), behavior: watch::Sender::new(Behavior::Normal) })
    }
}

impl Peer for Provider {
    async fn respond(&self, _: Parts, chat: Value) -> Option<Response> {
        let (prompt, behavior) = (chat["messages"].to_string(), *self.behavior.borrow());
        let (number, cap) = (request_in(&prompt), chat["max_tokens"].as_u64().unwrap());
        let output_tokens =
            if behavior == Behavior::IgnoringTheCap && number.is_some() { cap * 50 } else { cap };
        let call = ModelCall {
            billed_tokens: if behavior == Behavior::Limiting { 0 } else { INPUT_TOKENS + output_tokens },
            was_screened: !prompt.contains(UNSCREENED),
            stamp: number_after(STAMP, &prompt),
        };
        match number {
            Some(number) => self.journal.note(number, |request| request.model_calls.push(call)),
            None => self.journal.seen().rogue_calls.push((prompt.clone(), cap, call.billed_tokens)),
        }
        let number = number.unwrap_or(LONGEST_THOUGHT_MS as usize / 2);
        // The errors of real providers quote the prompt too.
        let error = || json_response(&json!({"error": {"message": prompt}}));
        match behavior {
            Behavior::Resetting => return None,
            Behavior::Limiting => return Some((StatusCode::TOO_MANY_REQUESTS, error()).into_response()),
            Behavior::Stalling => {
                drop(self.behavior.subscribe().wait_for(|behavior| *behavior != Behavior::Stalling).await)
            }
            Behavior::Normal | Behavior::IgnoringTheCap => {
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
