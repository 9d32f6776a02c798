//! The blocks that a message or an answer is made of. Nothing here is `Debug`, so none can be logged.

use std::borrow::Cow;

use serde::de::{self, value};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::tools::json_text;
use super::{Media, ToolUse};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
    },
    Image(Media),
    Audio(Media),
    ToolUse(ToolUse),
    ToolResult(ToolResult),
    /// Only in a tool's result, as is `Resource`.
    ResourceLink {
        uri: String,
    },
    Resource {
        resource: Resource,
    },
    #[serde(other)]
    Unknown,
}

impl Block {
    /// What a model reads of it as text.
    pub fn readable(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Text { text } | Self::ResourceLink { uri: text } => Some(text.into()),
            Self::Resource { resource } => resource.text.as_ref().map(Cow::from),
            Self::ToolUse(call) => Some(json_text(call)),
            Self::ToolResult(result) => Some(result.text().into()),
            Self::Image(_) | Self::Audio(_) | Self::Unknown => None,
        }
    }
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

    /// One block of text and then the calls, where calls need no text beside them.
    pub fn from_reply(text: String, calls: Vec<ToolUse>) -> Self {
        let text = (calls.is_empty() || !text.is_empty()).then_some(Block::Text { text });
        Self(text.into_iter().chain(calls.into_iter().map(Block::ToolUse)).collect())
    }

    /// Every block, those inside tool results too.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        let inner = self.tool_results().flat_map(|result| &result.content);
        self.0.iter().chain(inner)
    }

    pub fn tool_uses(&self) -> impl Iterator<Item = &ToolUse> {
        self.0.iter().filter_map(|block| if let Block::ToolUse(call) = block { Some(call) } else { None })
    }

    pub fn tool_results(&self) -> impl Iterator<Item = &ToolResult> {
        self.0
            .iter()
            .filter_map(|block| if let Block::ToolResult(result) = block { Some(result) } else { None })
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

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult {
    pub tool_use_id: String,
    #[serde(default)]
    pub content: Vec<Block>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub structured_content: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_error: Option<bool>,
}

/// Embedded in a tool's result. One without `text` is binary.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    pub uri: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl ToolResult {
    /// All but its media. `structuredContent` stands in only for missing text, which usually repeats it.
    pub fn text(&self) -> String {
        let texts: Vec<_> = self.content.iter().filter_map(Block::readable).collect();
        match &self.structured_content {
            Some(structured) if texts.is_empty() => structured.to_string(),
            _ => texts.join("\n"),
        }
    }
}
