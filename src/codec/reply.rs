//! From what any format read to the answer that MCP has.

use serde_json::Value;

use super::chat::Target;
use super::tool_call::Call;
use crate::domain::{Answer, Content, Prompt};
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

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// With or without calls, since servers disagree on what to say when there are some.
    EndTurn,
    MaxTokens,
    Sequence,
    Refusal,
    /// The provider gave up part of the way.
    Broken,
}

impl Stop {
    /// From any provider's word for it, since gateways pass those on. One that is unknown may mean a cut answer.
    pub(super) fn read(reason: &Value) -> Self {
        match reason.as_str().unwrap_or_default().to_ascii_lowercase().as_str() {
            "" | "stop" | "end_turn" | "end" | "eos" | "eos_token" | "complete" | "completed"
            | "tool_calls" | "tool_call" | "tool_use" | "function_call" => Self::EndTurn,
            "stop_sequence" => Self::Sequence,
            "length"
            | "model_length"
            | "max_tokens"
            | "max_output_tokens"
            | "model_context_window_exceeded"
            | "continuation" => Self::MaxTokens,
            "content_filter"
            | "content_filtered"
            | "refusal"
            | "safety"
            | "sensitive"
            | "recitation"
            | "language"
            | "blocklist"
            | "prohibited_content"
            | "spii"
            | "model_armor"
            | "escalation"
            | "guardrail_intervened"
            | "image_safety"
            | "image_prohibited_content"
            | "image_recitation"
            | "pup_limited_disabled" => Self::Refusal,
            _ => Self::Broken,
        }
    }

    /// As an answer has it.
    pub(super) fn of(answer: &Answer) -> Self {
        match answer.stop_reason.as_deref() {
            Some("maxTokens") => Self::MaxTokens,
            Some("stopSequence") => Self::Sequence,
            Some("refusal") => Self::Refusal,
            _ => Self::EndTurn,
        }
    }
}

impl Reply {
    pub fn finish(
        mut self,
        prompt: &Prompt,
        Target { model, seal, .. }: &Target,
    ) -> Result<Completion, Failure> {
        let usage = Some(self.credible_usage());
        let failure = |cause| Failure { usage, ..Failure::billed(FailureKind::Provider, cause) };
        // llama.cpp's Responses says of every answer that it is complete.
        let has_no_call = self.calls.as_ref().is_some_and(Vec::is_empty);
        if self.stop == Stop::EndTurn && has_no_call && self.usage.output_tokens == Some(prompt.max_tokens) {
            self.stop = Stop::MaxTokens;
        }
        self.remove_thinking();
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
        let calls = calls.into_iter().map(|call| call.for_server(prompt.tools(), model, seal)).collect();
        let model = self.model.unwrap_or_else(|| model.clone());
        let answer = Answer::new(Content::from_reply(self.text, calls), model, Some(stop_reason.into()));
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

    /// An endpoint that does not know a model's template leaves its thinking in the text.
    fn remove_thinking(&mut self) {
        let Some(rest) = self.text.trim_start().strip_prefix("<think>") else { return };
        let answer = rest.split_once("</think>").map(|(_, answer)| answer.trim_start().to_owned());
        if answer.is_none() && self.stop == Stop::EndTurn && self.calls.as_ref().is_some_and(Vec::is_empty) {
            self.stop = Stop::MaxTokens;
        }
        self.text = answer.unwrap_or_default();
    }

    fn apply_stop_sequences(&mut self, prompt: &Prompt) {
        let stops = prompt.stop_sequences.iter().flatten().filter(|stop| !stop.is_empty());
        if let Some(end) = stops.take(MAX_STOPS_APPLIED).filter_map(|stop| self.text.find(stop)).min() {
            self.text.truncate(end);
            // A filter's verdict is on the whole answer.
            if self.stop != Stop::Refusal {
                self.stop = Stop::Sequence;
            }
        }
    }
}
