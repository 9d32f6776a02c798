//! The model worker: one service for each configured model.

mod echo;
mod endpoint;
mod openai;

use std::sync::Arc;

use tower::limit::ConcurrencyLimit;
use tower::service_fn;

use self::endpoint::Endpoint;
use crate::config::{Model, Provider};
use crate::sampling::{ModelReply, Offer, Workers};

/// `None` for a model that another program serves. This is the only place that reads a key.
pub fn service(model: &Model) -> anyhow::Result<Option<Workers<ModelReply>>> {
    let endpoint = match model.provider {
        Provider::External => return Ok(None),
        Provider::Echo => {
            let repeat = async |offer: Offer| Ok(ModelReply::Done(echo::complete(&offer.job.request)));
            return Ok(Some(Workers::new(service_fn(repeat))));
        }
        Provider::OpenAi => Arc::new(Endpoint::new(model)?),
    };
    let call = move |offer: Offer| {
        let endpoint = endpoint.clone();
        async move { Ok(endpoint.complete(&offer).await.map_or_else(ModelReply::Failed, ModelReply::Done)) }
    };
    Ok(Some(Workers::new(ConcurrencyLimit::new(service_fn(call), model.concurrency as usize))))
}
