//! The direct door's APIs: where each is, what it is asked, and whether its reply is right.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// As OpenAI's `text-embedding-3-small` has.
const DIMENSIONS: usize = 1536;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Api {
    Chat,
    Responses,
    Messages,
    GenerateContent,
    /// Of so many texts, in base64 as the SDKs ask.
    Embeddings(usize),
    EmbedContent(usize),
}

impl Api {
    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
            Self::Messages => "/v1/messages",
            Self::GenerateContent => "/v1beta/models/echo:generateContent",
            Self::Embeddings(_) => "/v1/embeddings",
            Self::EmbedContent(_) => "/v1beta/models/vectors:batchEmbedContents",
        }
    }

    pub(crate) fn body(self, text: String, cap: usize) -> Value {
        let content = json!({"role": "user", "parts": [{"text": text}]});
        match self {
            Self::Chat | Self::Messages => {
                json!({"messages": [{"role": "user", "content": text}], "model": "echo", "max_tokens": cap})
            }
            Self::Responses => json!({"input": text, "model": "echo", "max_output_tokens": cap}),
            Self::GenerateContent => {
                json!({"contents": [content], "generationConfig": {"maxOutputTokens": cap}})
            }
            Self::Embeddings(texts) => {
                json!({"input": vec![text; texts], "model": "vectors", "dimensions": DIMENSIONS, "encoding_format": "base64"})
            }
            Self::EmbedContent(texts) => {
                json!({"requests": vec![json!({"content": content, "outputDimensionality": DIMENSIONS}); texts]})
            }
        }
    }

    /// Vectors are only counted, since parsing them would take longer than Sluice does.
    pub(crate) fn is_right(self, reply: &[u8], answer: &str) -> bool {
        let place = match self {
            Self::Chat => "/choices/0/message/content",
            Self::Responses => "/output/0/content/0/text",
            Self::Messages => "/content/0/text",
            Self::GenerateContent => "/candidates/0/content/parts/0/text",
            Self::Embeddings(texts) => {
                return memchr::memmem::find_iter(reply, b"\"index\"").count() == texts;
            }
            Self::EmbedContent(texts) => {
                return memchr::memmem::find_iter(reply, b"\"values\"").count() == texts;
            }
        };
        serde_json::from_slice::<Value>(reply)
            .is_ok_and(|reply| reply.pointer(place).is_some_and(|text| text == answer))
    }
}
