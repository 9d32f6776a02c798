//! MCP's `CreateMessage` params and result. Members that are not listed here, such as `metadata`
//! and `includeContext`, go no further than the gate. Nothing here is `Debug`, so none can be logged.

use std::borrow::Cow;

use icu_normalizer::ComposingNormalizerBorrowed;
use serde::{Deserialize, Deserializer, Serialize};

use super::media::IMAGE_TOKENS;
use super::tools::json_text;
use super::{Block, Content, ModelKind, Parameters, Tokens, Tool, ToolChoice, ToolMode, Vector};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prompt {
    pub messages: Vec<Message>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_prompt: Option<String>,
    #[serde(deserialize_with = "whole_number")]
    pub max_tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_sequences: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_preferences: Option<ModelPreferences>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<Tool>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_choice: Option<ToolChoice>,
    /// Sluice's own member. It is empty unless the request came through the direct door.
    #[serde(default, rename = "direct", skip_serializing_if = "Parameters::is_empty")]
    pub parameters: Parameters,
}

impl Prompt {
    /// The `max_tokens` of a request that names none, which the server's cap then sets.
    pub const NO_LIMIT: u64 = u32::MAX as u64;
    /// Tokens that a chat template adds to each message, and to the whole.
    const PER_MESSAGE: u64 = 16;
    const PER_PROMPT: u64 = 64;
    /// The same for each tool, call and result, and for the provider's instructions on using tools.
    const PER_TOOL: u64 = 64;
    const TOOL_PREAMBLE: u64 = 1024;

    pub fn kind(&self) -> ModelKind {
        self.parameters.embedding.as_ref().map_or(ModelKind::Completion, |_| ModelKind::Embedding)
    }

    /// For a model that knows only sampling, and so must be asked in words for a response format.
    pub fn with_format_in_words(&self) -> Self {
        let instruction = self.parameters.response_format.as_ref().map(|format| format.instruction());
        let texts: Vec<_> = self.system_prompt.iter().cloned().chain(instruction).collect();
        Self { system_prompt: (!texts.is_empty()).then(|| texts.join("\n\n")), ..self.clone() }
    }

    pub fn tools(&self) -> &[Tool] {
        self.tools.as_deref().unwrap_or_default()
    }

    pub fn tool_mode(&self) -> ToolMode {
        self.tool_choice.and_then(|choice| choice.mode).unwrap_or_default()
    }

    /// Every block, those inside tool results too.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.messages.iter().flat_map(|message| message.content.blocks())
    }

    /// All the text that a model reads after the system prompt, with tools and their calls as JSON.
    pub fn texts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let said = self.messages.iter().flat_map(|message| &message.content.0).filter_map(Block::readable);
        let title = self.parameters.embedding.iter().flat_map(|embedding| &embedding.title);
        // A title is embedded with each text.
        let titles = title.flat_map(|title| std::iter::repeat_n(title.into(), self.messages.len()));
        said.chain(self.schemas()).chain(titles)
    }

    /// The tools and the response format, as JSON.
    pub fn schemas(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let format = self.parameters.response_format.iter().map(|format| json_text(format));
        self.tools().iter().map(|tool| json_text(tool)).chain(format)
    }

    /// The UTF-8 size of all the text that a model reads.
    pub fn bytes(&self) -> u64 {
        let texts: usize = self.texts().map(|text| text.len() + 1).sum();
        (texts + self.system_prompt.as_ref().map_or(0, String::len)) as u64
    }

    /// The most that a call can use. No tokenizer makes more than a token of a byte.
    pub fn worst_tokens(&self) -> Tokens {
        // JSON counts a second time, since templates write it out with spaces and line ends.
        let of_json = |text: Cow<'_, str>| most_bytes(&text) + Self::PER_TOOL;
        let of_audio =
            |block: &Block| if let Block::Audio(audio) = block { audio.worst_audio_tokens() } else { 0 };
        let beyond_text = |block: &Block| match block {
            Block::Image(_) => IMAGE_TOKENS,
            Block::ToolUse(call) => of_json(json_text(call)),
            Block::ToolResult(result) => result.tool_use_id.len() as u64 + Self::PER_TOOL,
            _ => 0,
        };
        let has_schema = !self.tools().is_empty()
            || self.parameters.response_format.is_some()
            || self.blocks().any(|block| matches!(block, Block::ToolUse(_)));
        let preamble = if has_schema { Self::TOOL_PREAMBLE } else { 0 };
        let template = Self::PER_MESSAGE * self.messages.len() as u64 + Self::PER_PROMPT + preamble;
        let text = self
            .texts()
            .map(|text| most_bytes(&text) + 1)
            .chain(self.system_prompt.as_deref().map(most_bytes));
        let others = self.blocks().map(beyond_text).chain(self.schemas().map(of_json));
        let audio = self.blocks().map(of_audio).sum();
        let input = template + audio + text.chain(others).sum::<u64>();
        Tokens { input, output: self.max_tokens, audio, ..Tokens::default() }
    }
}

/// Some tokenizers first normalise a text, which can make it eleven times as long.
fn most_bytes(text: &str) -> u64 {
    struct Length(usize);
    impl std::fmt::Write for Length {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0 += text.len();
            Ok(())
        }
    }
    let mut normalised = Length(0);
    if !text.is_ascii() {
        let _ = ComposingNormalizerBorrowed::new_nfkc().normalize_to(text, &mut normalised);
    }
    text.len().max(normalised.0) as u64
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelPreferences {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hints: Option<Vec<Hint>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_priority: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed_priority: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intelligence_priority: Option<f64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Hint {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: Role,
    pub content: Content,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    User,
    #[default]
    Assistant,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    #[serde(default)]
    pub role: Role,
    pub content: Content,
    #[serde(default)]
    pub model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<String>,
    /// One for each message of a request for embeddings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub embeddings: Vec<Vector>,
}

impl Answer {
    pub fn new(content: Content, model: String, stop_reason: Option<String>) -> Self {
        Self { role: Role::Assistant, content, model, stop_reason, embeddings: Vec::new() }
    }

    pub fn of_vectors(embeddings: Vec<Vector>, model: String) -> Self {
        Self { embeddings, ..Self::new(Content(Vec::new()), model, None) }
    }

    /// As the result of `CreateMessage`.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// With this name for its model, if it has none.
    pub fn named(self, model: &str) -> Self {
        if self.model.is_empty() { Self { model: model.into(), ..self } } else { self }
    }
}

/// MCP's schema says `number`, so `100.0` is as good as `100`. The cast saturates.
fn whole_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    f64::deserialize(deserializer).map(|number| number as u64)
}
