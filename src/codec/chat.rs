//! A prompt in the shape that every provider wants, so that a format only has to encode it.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::tool_call::{Call, wire_name};
use crate::config::{MaxTokensField, Model, Provider};
use crate::domain::{Block, Content, Media, Prompt, Role, Tool, ToolMode};

/// OpenAI's limit, which is the lowest.
const MAX_STOPS_SENT: usize = 4;
const MAX_TEMPERATURE: f64 = 2.0;
const BETWEEN_MESSAGES: &str = "\n\n";

/// What one model takes, where models of one format differ.
#[derive(Clone, Copy, PartialEq)]
pub struct Dialect {
    pub max_tokens_field: MaxTokensField,
    pub temperature: bool,
    pub stop: bool,
    pub context_tokens: Option<u32>,
}

impl Dialect {
    pub fn of(model: &Model, is_providers_own: bool) -> Self {
        // OpenAI's newer models refuse `max_tokens`. Other servers may ignore the newer name in
        // silence, and then nothing would cap the answer.
        let usual =
            if is_providers_own { MaxTokensField::MaxCompletionTokens } else { MaxTokensField::MaxTokens };
        Self {
            max_tokens_field: model.max_tokens_field.unwrap_or(usual),
            // Anthropic's SDK no longer has the field, and its newer models refuse it.
            temperature: model.send_temperature.unwrap_or(model.provider != Provider::Anthropic),
            stop: model.send_stop.unwrap_or(true),
            context_tokens: model.context_tokens,
        }
    }

    /// The dialect that does without a parameter which the model refused. The cap is never dropped.
    pub fn without(self, parameter: &str) -> Option<Self> {
        let other = match parameter {
            "temperature" => Self { temperature: false, ..self },
            "stop" => Self { stop: false, ..self },
            "max_tokens" => Self { max_tokens_field: MaxTokensField::MaxCompletionTokens, ..self },
            _ => self,
        };
        (other != self).then_some(other)
    }
}

pub struct Chat<'a> {
    pub model: &'a str,
    pub dialect: Dialect,
    pub system: Option<&'a str>,
    /// The roles alternate, as many chat templates demand.
    pub turns: Vec<Turn<'a>>,
    pub max_tokens: u64,
    pub temperature: Option<f64>,
    pub stop: Vec<&'a String>,
    pub tools: Vec<Function<'a>>,
    /// Only beside tools.
    pub tool_mode: Option<ToolMode>,
}

/// Sent in this order.
#[derive(Default)]
pub struct Turn<'a> {
    pub role: Role,
    pub results: Vec<ToolOutput>,
    /// With the media of `results`, which few providers take inside one.
    pub parts: Vec<Part<'a>>,
    pub calls: Vec<Call>,
}

pub enum Part<'a> {
    Text(String),
    Image(&'a Media),
    Audio(&'a Media),
}

/// What a tool gave for a call.
pub struct ToolOutput {
    pub id: String,
    pub name: String,
    pub text: String,
    pub is_error: bool,
}

pub struct Function<'a>(&'a Tool);

impl<'a> Chat<'a> {
    pub fn new(prompt: &'a Prompt, model: &'a str, dialect: Dialect) -> Self {
        let mut turns = Vec::new();
        let mut previous = None;
        for run in prompt.messages.chunk_by(|one, next| one.role == next.role) {
            let mut turn = Turn::default();
            for message in run {
                turn.role = message.role;
                turn.add(&message.content, previous.replace(&message.content), model);
            }
            turns.push(turn);
        }
        // Providers refuse blank sequences. All of them are applied to the reply in any case.
        let stop =
            prompt.stop_sequences.iter().flatten().filter(|stop| dialect.stop && !stop.trim().is_empty());
        let temperature = prompt.temperature.filter(|_| dialect.temperature);
        Self {
            model,
            dialect,
            system: prompt.system_prompt.as_deref(),
            turns,
            max_tokens: prompt.max_tokens,
            temperature: temperature.map(|temperature| temperature.clamp(0.0, MAX_TEMPERATURE)),
            stop: stop.take(MAX_STOPS_SENT).collect(),
            tools: prompt.tools().iter().map(Function).collect(),
            tool_mode: prompt.tool_choice.filter(|_| !prompt.tools().is_empty()).map(|_| prompt.tool_mode()),
        }
    }
}

impl<'a> Turn<'a> {
    fn add(&mut self, content: &'a Content, previous: Option<&Content>, model: &str) {
        // In the order of their calls, by which some providers pair them.
        let results: HashMap<_, _> =
            content.tool_results().map(|result| (&result.tool_use_id, result)).collect();
        for call in previous.into_iter().flat_map(Content::tool_uses) {
            let Some(result) = results.get(&call.id) else { continue };
            let Call { id, name, .. } = Call::from_server(call, model);
            self.results.push(ToolOutput {
                id,
                name,
                text: result.text(),
                is_error: result.is_error == Some(true),
            });
            result.content.iter().for_each(|block| self.add_media(block));
        }
        for (index, block) in content.0.iter().enumerate() {
            match (block, self.parts.last_mut()) {
                (Block::Text { text }, _) if text.is_empty() => {}
                (Block::Text { text }, Some(Part::Text(earlier))) => {
                    earlier.extend([if index == 0 { BETWEEN_MESSAGES } else { "\n" }, text]);
                }
                (Block::Text { text }, _) => self.parts.push(Part::Text(text.clone())),
                (Block::ToolUse(call), _) => self.calls.push(Call::from_server(call, model)),
                (other, _) => self.add_media(other),
            }
        }
    }

    fn add_media(&mut self, block: &'a Block) {
        match block {
            Block::Image(image) => self.parts.push(Part::Image(image)),
            Block::Audio(audio) => self.parts.push(Part::Audio(audio)),
            _ => {}
        }
    }

    /// For formats in which each result is a message: whether another must follow them.
    pub fn has_message(&self) -> bool {
        self.results.is_empty() || !self.parts.is_empty()
    }

    pub fn text(&self) -> String {
        let texts = self
            .parts
            .iter()
            .filter_map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None });
        texts.collect::<Vec<_>>().join("\n")
    }
}

impl ToolOutput {
    /// For formats that have no other way to say that a tool failed.
    pub fn flagged_text(&self) -> String {
        [if self.is_error { "Error: " } else { "" }, &self.text].concat()
    }
}

impl Function<'_> {
    /// Formats differ only in what they call the schema.
    pub fn with_schema_as(&self, key: &str) -> Value {
        let Tool { name, description, input_schema } = self.0;
        json!({"name": wire_name(name), "description": description.as_deref().unwrap_or_default(), key: input_schema})
    }
}
