//! Texts as a provider's request for embeddings, and its reply as vectors.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::codec::chat::Target;
use crate::codec::json::{compact, object};
use crate::domain::{Answer, Embedding, Prompt, Vector};
use crate::protocol::{Completion, Usage};

#[derive(Clone, Copy, PartialEq)]
pub enum EmbeddingFormat {
    OpenAi,
    /// For an endpoint that refuses base64.
    OpenAiFloats,
    Gemini,
    Ollama,
}

/// Not read as a tree, which would take thirty bytes for each number.
#[derive(Deserialize)]
struct OpenAiReply {
    data: Vec<Indexed>,
    #[serde(default)]
    usage: Option<Counts>,
}

#[derive(Deserialize)]
struct Indexed {
    #[serde(default)]
    index: usize,
    #[serde(alias = "values")]
    embedding: Vector,
}

#[derive(Deserialize)]
struct Counts {
    #[serde(alias = "promptTokenCount")]
    prompt_tokens: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GeminiReply {
    embeddings: Vec<Indexed>,
    usage_metadata: Option<Counts>,
}

#[derive(Deserialize)]
struct OllamaReply {
    embeddings: Vec<Vector>,
    prompt_eval_count: Option<u64>,
}

impl EmbeddingFormat {
    pub fn encode(self, prompt: &Prompt, asked: &Embedding, target: &Target) -> Value {
        let (texts, model) =
            (prompt.messages.iter().map(|message| message.content.text()), target.model.as_str());
        match self {
            Self::OpenAi | Self::OpenAiFloats => compact(object! {
                "model": model,
                "input": texts.collect::<Vec<_>>(),
                "dimensions": asked.dimensions,
                "encoding_format": (self == Self::OpenAi).then_some("base64"),
            }),
            Self::Gemini => {
                let request = |text| {
                    compact(json!({
                        "model": format!("models/{}", model.trim_start_matches("models/")),
                        "content": {"parts": [{"text": text}]},
                        "taskType": asked.task_type,
                        "title": asked.title,
                        "outputDimensionality": asked.dimensions,
                    }))
                };
                object! {"requests": texts.map(request).collect::<Vec<_>>()}
            }
            Self::Ollama => compact(object! {
                "model": model,
                "input": texts.collect::<Vec<_>>(),
                "dimensions": asked.dimensions,
                // By default it drops, in silence, what does not fit its context.
                "truncate": false,
                "options": target.context_tokens.map(|tokens| json!({"num_ctx": tokens})),
            }),
        }
    }

    /// `None` if the body is not in this format.
    pub fn decode(self, body: &[u8], model: &str) -> Option<Completion> {
        let in_order = |mut list: Vec<Indexed>, counts: Option<Counts>| {
            list.sort_by_key(|item| item.index);
            (
                list.into_iter().map(|item| item.embedding).collect(),
                counts.and_then(|counts| counts.prompt_tokens),
            )
        };
        let (vectors, tokens) = match self {
            Self::OpenAi | Self::OpenAiFloats => {
                serde_json::from_slice(body).map(|OpenAiReply { data, usage }| in_order(data, usage))
            }
            Self::Gemini => serde_json::from_slice(body)
                .map(|reply: GeminiReply| in_order(reply.embeddings, reply.usage_metadata)),
            Self::Ollama => serde_json::from_slice(body)
                .map(|reply: OllamaReply| (reply.embeddings, reply.prompt_eval_count)),
        }
        .ok()?;
        let usage = Usage {
            input_tokens: tokens.filter(|count| *count > 0),
            output_tokens: Some(0),
            ..Usage::default()
        };
        Some(Completion { answer: Answer::of_vectors(vectors, model.into()), usage: Some(usage) })
    }
}
