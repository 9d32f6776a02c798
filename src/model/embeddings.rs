//! A model that embeds texts, behind a provider's API.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::address::Wire;
use super::endpoint::Endpoint;
use super::fault::{Fault, Recovery};
use crate::codec::embeddings::EmbeddingFormat;
use crate::limits::json_cost;
use crate::protocol::{Completion, Failure, FailureKind, Offer};

pub(super) struct Embeddings {
    endpoint: Endpoint,
    refuses_base64: AtomicBool,
}

impl Embeddings {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, refuses_base64: false.into() }
    }

    pub(super) async fn embed(self: Arc<Self>, offer: Offer) -> Result<Completion, Failure> {
        let (endpoint, prompt) = (&self.endpoint, &offer.job.request);
        let not_asked = || Failure::unbilled(FailureKind::BadRequest, "this model gives only embeddings");
        let asked = prompt.parameters.embedding.as_ref().ok_or_else(not_asked)?;
        let mut format = match endpoint.address.wire {
            Wire::Gemini => EmbeddingFormat::Gemini,
            Wire::Ollama => EmbeddingFormat::Ollama,
            _ if self.refuses_base64.load(Ordering::Relaxed) => EmbeddingFormat::OpenAiFloats,
            _ => EmbeddingFormat::OpenAi,
        };
        let (head, body) = loop {
            let body = endpoint.body(format.encode(prompt, asked, &endpoint.target));
            match endpoint.post(endpoint.address.url.as_str(), body, &offer).await {
                Ok(reply) => break reply,
                Err(Fault { recovery: Recovery::Rephrase(_), .. }) if format == EmbeddingFormat::OpenAi => {
                    format = EmbeddingFormat::OpenAiFloats;
                }
                Err(fault) => return Err(*fault.failure),
            }
        };
        self.refuses_base64.fetch_or(format == EmbeddingFormat::OpenAiFloats, Ordering::Relaxed);
        format.decode(&body, &endpoint.target.model).ok_or_else(|| {
            Fault::inside_success(&head, &json_cost::parse(&body).unwrap_or_default())
                .unwrap_or_else(Fault::of_strange_reply)
        })
    }
}
