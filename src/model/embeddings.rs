//! A model that embeds texts, behind a provider's API.

use std::sync::Arc;

use super::address::Wire;
use super::endpoint::Endpoint;
use super::fault::Fault;
use crate::codec::embeddings::EmbeddingFormat;
use crate::limits::json_cost;
use crate::protocol::{Completion, Failure, FailureKind, Offer};

pub(super) async fn embed(endpoint: Arc<Endpoint>, offer: Offer) -> Result<Completion, Failure> {
    let (prompt, target) = (&offer.job.request, &endpoint.target);
    let not_asked = || Failure::unbilled(FailureKind::BadRequest, "this model gives only embeddings");
    let format = match endpoint.address.wire {
        Wire::Gemini => EmbeddingFormat::Gemini,
        Wire::Ollama => EmbeddingFormat::Ollama,
        _ => EmbeddingFormat::OpenAi,
    };
    let body = endpoint.body(format.encode(
        prompt,
        prompt.parameters.embedding.as_ref().ok_or_else(not_asked)?,
        target,
    ));
    let (head, body) =
        endpoint.post(endpoint.address.url.as_str(), body, &offer).await.map_err(|fault| *fault.failure)?;
    format.decode(&body, &target.model).ok_or_else(|| {
        Fault::inside_success(&head, &json_cost::parse(&body).unwrap_or_default())
            .unwrap_or_else(Fault::of_strange_reply)
    })
}
