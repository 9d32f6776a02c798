//! MCP's `CreateMessage` params and result. Members that are not listed here, such as `metadata`
//! and `includeContext`, go no further than the gate. Nothing here is `Debug`, so none can be logged.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize};

use super::media::IMAGE_TOKENS;
use super::tools::json_text;
use super::{Block, Content, Tool, ToolChoice, ToolMode};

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
}

impl Prompt {
    /// Tokens that a chat template adds to each message, and to the whole.
    const PER_MESSAGE: u64 = 16;
    const PER_PROMPT: u64 = 64;
    /// The same for each tool, call and result, and for the provider's instructions on using tools.
    const PER_TOOL: u64 = 64;
    const TOOL_PREAMBLE: u64 = 1024;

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
        said.chain(self.tools().iter().map(|tool| json_text(tool)))
    }

    /// The UTF-8 size of all the text that a model reads.
    pub fn bytes(&self) -> u64 {
        let texts: usize = self.texts().map(|text| text.len() + 1).sum();
        (texts + self.system_prompt.as_ref().map_or(0, String::len)) as u64
    }

    /// No tokenizer makes more than a token of a byte.
    pub fn worst_input_tokens(&self) -> u64 {
        // JSON counts a second time, since templates write it out with spaces and line ends.
        let of_json = |text: Cow<'_, str>| text.len() as u64 + Self::PER_TOOL;
        let beyond_text = |block: &Block| match block {
            Block::Image(_) => IMAGE_TOKENS,
            Block::Audio(audio) => audio.worst_audio_tokens(),
            Block::ToolUse(call) => of_json(json_text(call)),
            Block::ToolResult(result) => result.tool_use_id.len() as u64 + Self::PER_TOOL,
            _ => 0,
        };
        let tools = self.tools().iter().map(|tool| of_json(json_text(tool)));
        let preamble = if self.tools().is_empty() { 0 } else { Self::TOOL_PREAMBLE };
        let template = Self::PER_MESSAGE * self.messages.len() as u64 + Self::PER_PROMPT + preamble;
        self.bytes() + template + self.blocks().map(beyond_text).chain(tools).sum::<u64>()
    }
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
}

impl Answer {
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
