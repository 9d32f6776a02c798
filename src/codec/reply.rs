//! From what any format read to the answer that MCP has.

use super::tool_call::Call;
use crate::domain::{Answer, Content, Prompt, Role};
use crate::protocol::{Completion, Failure, FailureKind, Usage};

/// A server writes the list, and each costs a pass over the answer.
const MAX_STOPS_APPLIED: usize = 64;

pub struct Reply {
    pub model: Option<String>,
    pub text: String,
    /// `None` if one of them cannot be read.
    pub calls: Option<Vec<Call>>,
    pub stop: Stop,
    pub usage: Usage,
}

#[derive(Clone, Copy)]
pub enum Stop {
    /// With or without calls, since servers disagree on what to say when there are some.
    EndTurn,
    MaxTokens,
    Sequence,
    Refusal,
    /// The provider gave up part of the way.
    Broken,
}

impl Reply {
    pub fn finish(mut self, prompt: &Prompt, model: &str) -> Result<Completion, Failure> {
        let usage = Some(self.credible_usage());
        let failure = |cause| Failure { usage, ..Failure::billed(FailureKind::Provider, cause) };
        self.apply_stop_sequences(prompt);
        // The calls of an answer that was cut short may be incomplete, so none of them is passed on.
        let (stop_reason, calls) = match (self.stop, self.calls) {
            (Stop::Broken, _) => return Err(failure("the provider broke off its answer")),
            (Stop::EndTurn, None) => return Err(failure("the model wrote a malformed tool call")),
            (Stop::EndTurn, Some(calls)) => (if calls.is_empty() { "endTurn" } else { "toolUse" }, calls),
            (Stop::MaxTokens, _) => ("maxTokens", Vec::new()),
            (Stop::Sequence, _) => ("stopSequence", Vec::new()),
            (Stop::Refusal, _) => ("refusal", Vec::new()),
        };
        let calls = calls.into_iter().map(|call| call.for_server(prompt.tools(), model)).collect();
        let answer = Answer {
            role: Role::Assistant,
            content: Content::from_reply(self.text, calls),
            model: self.model.unwrap_or_else(|| model.into()),
            stop_reason: Some(stop_reason.into()),
        };
        Ok(Completion { answer, usage })
    }

    /// Some servers write 0 for a count that they do not have.
    fn credible_usage(&self) -> Usage {
        let wrote_nothing = self.text.is_empty()
            && self.calls.as_ref().is_some_and(Vec::is_empty)
            && !matches!(self.stop, Stop::MaxTokens);
        Usage {
            input_tokens: self.usage.input_tokens.filter(|count| *count > 0),
            output_tokens: self.usage.output_tokens.filter(|count| *count > 0 || wrote_nothing),
            ..self.usage
        }
    }

    fn apply_stop_sequences(&mut self, prompt: &Prompt) {
        let stops = prompt.stop_sequences.iter().flatten().filter(|stop| !stop.is_empty());
        if let Some(end) = stops.take(MAX_STOPS_APPLIED).filter_map(|stop| self.text.find(stop)).min() {
            self.text.truncate(end);
            self.stop = Stop::Sequence;
        }
    }
}
