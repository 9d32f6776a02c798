//! MCP's `CreateMessage` params and result. Members that are not listed here, such as `metadata`
//! and `includeContext`, go no further than the gate. Nothing here is `Debug`, so none can be logged.

use serde::de::{self, value};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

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
    pub tools: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_choice: Option<Value>,
}

impl Prompt {
    /// Tokens that a chat template adds to each message, and to the whole.
    const PER_MESSAGE: u64 = 16;
    const PER_PROMPT: u64 = 64;

    /// The UTF-8 size of all that a model reads.
    pub fn bytes(&self) -> u64 {
        let size = |block: &Block| if let Block::Text { text } = block { text.len() + 1 } else { 0 };
        let messages: usize = self.messages.iter().flat_map(|message| &message.content.0).map(size).sum();
        (messages + self.system_prompt.as_ref().map_or(0, String::len)) as u64
    }

    /// No tokenizer makes more than a token of a byte.
    pub fn worst_input_tokens(&self) -> u64 {
        self.bytes() + Self::PER_MESSAGE * self.messages.len() as u64 + Self::PER_PROMPT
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

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
    },
    Image,
    Audio,
    ToolUse,
    ToolResult,
    #[serde(other)]
    Unknown,
}

/// One block or a list of them. A single block is never written as a list, on which most SDKs fail.
#[derive(Clone, PartialEq)]
pub struct Content(pub Vec<Block>);

impl Content {
    pub fn from_text(text: impl Into<String>) -> Self {
        Self(vec![Block::Text { text: text.into() }])
    }

    /// The text blocks, a line apart.
    pub fn text(&self) -> String {
        let texts = self.0.iter().filter_map(|block| match block {
            Block::Text { text } => Some(text.as_str()),
            _ => None,
        });
        texts.collect::<Vec<_>>().join("\n")
    }
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_slice() {
            [block] => block.serialize(serializer),
            blocks => blocks.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Content(Vec::new()))
    }
}

impl<'de> de::Visitor<'de> for Content {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a content block or a list of them")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, block: A) -> Result<Self, A::Error> {
        Block::deserialize(value::MapAccessDeserializer::new(block)).map(|block| Self(vec![block]))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, blocks: A) -> Result<Self, A::Error> {
        Vec::deserialize(value::SeqAccessDeserializer::new(blocks)).map(Self)
    }
}

/// MCP's schema says `number`, so `100.0` is as good as `100`. The cast saturates.
fn whole_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    f64::deserialize(deserializer).map(|number| number as u64)
}
