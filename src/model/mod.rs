//! The model worker: one service for each configured model.

mod address;
mod completions;
mod credentials;
mod echo;
mod embeddings;
mod endpoint;
mod fault;
mod mcp;
mod negotiation;
mod probe;

use std::sync::Arc;

use tower::limit::ConcurrencyLimit;
use tower::service_fn;

use self::completions::Completions;
use self::endpoint::Endpoint;
pub use self::probe::probe;
use crate::config::{Model, Provider};
use crate::domain::ModelKind;
use crate::protocol::{Completion, Failure, ModelReply, Offer, Workers};

/// `None` for a model that another program serves, or a peer. Only this module reads a key.
pub fn service(model: &Model) -> anyhow::Result<Option<Workers<ModelReply>>> {
    Ok(Some(match (model.provider, model.kind) {
        (Provider::External | Provider::Agent | Provider::Envelope | Provider::Server, _) => return Ok(None),
        (Provider::Echo, _) => {
            let repeat = async |offer: Offer| Ok(ModelReply::Done(echo::complete(&offer.job.request)));
            Workers::new(service_fn(repeat))
        }
        (Provider::Mcp, _) => {
            let server = Arc::new(mcp::ModelServer::new(model)?);
            limited(model, move |offer| server.clone().complete(offer))
        }
        (_, ModelKind::Completion) => {
            let completions = Arc::new(Completions::new(model, Endpoint::new(model)?));
            limited(model, move |offer| completions.clone().complete(offer))
        }
        (_, ModelKind::Embedding) => {
            let embeddings = Arc::new(embeddings::Embeddings::new(Endpoint::new(model)?));
            limited(model, move |offer| embeddings.clone().embed(offer))
        }
    }))
}

/// Any way to complete a job, held to the model's `concurrency`, with its failures logged.
fn limited<Call>(
    model: &Model,
    complete: impl Fn(Offer) -> Call + Clone + Send + Sync + 'static,
) -> Workers<ModelReply>
where
    Call: Future<Output = Result<Completion, Failure>> + Send + 'static,
{
    let call = move |offer: Offer| {
        let (model, call) = (offer.to.clone(), complete(offer));
        async move {
            Ok(call.await.map(ModelReply::Done).unwrap_or_else(|failure| {
                tracing::warn!(%model, kind = %failure.kind, cause = failure.error, "the provider failed");
                ModelReply::Failed(failure)
            }))
        }
    };
    Workers::new(ConcurrencyLimit::new(service_fn(call), model.concurrency as usize))
}
