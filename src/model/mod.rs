//! The model worker: one service for each configured model.

mod address;
mod echo;
mod endpoint;
mod fault;
mod mcp;

use std::sync::Arc;

use tower::limit::ConcurrencyLimit;
use tower::service_fn;

use self::endpoint::Endpoint;
use crate::codec::{Anthropic, Format, Gemini, Ollama, OpenAi};
use crate::config::{Model, Provider};
use crate::protocol::{Completion, Failure, ModelReply, Offer, Workers};

/// `None` for a model that another program serves, or a peer. This is the only place that reads a key.
pub fn service(model: &Model) -> anyhow::Result<Option<Workers<ModelReply>>> {
    let over_http = |format: &'static dyn Format| {
        let endpoint = Arc::new(Endpoint::new(model, format)?);
        anyhow::Ok(limited(model, move |offer| endpoint.clone().complete(offer)))
    };
    Ok(Some(match model.provider {
        Provider::External | Provider::Agent | Provider::Envelope | Provider::Server => return Ok(None),
        Provider::Echo => {
            let repeat = async |offer: Offer| Ok(ModelReply::Done(echo::complete(&offer.job.request)));
            Workers::new(service_fn(repeat))
        }
        Provider::Mcp => {
            let server = Arc::new(mcp::ModelServer::new(model)?);
            limited(model, move |offer| server.clone().complete(offer))
        }
        Provider::OpenAi => over_http(&OpenAi)?,
        Provider::Anthropic => over_http(&Anthropic)?,
        Provider::Gemini => over_http(&Gemini)?,
        Provider::Ollama => over_http(&Ollama)?,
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
