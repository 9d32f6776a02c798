//! The model services of one process, as the settings now have them.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use tokio::sync::watch;
use tower::{Service, ServiceExt, service_fn};

use crate::config::{Config, Model};
use crate::domain::Name;
use crate::limits::KeyedSemaphore;
use crate::model;
use crate::protocol::{ModelReply, Offer, Undelivered, Workers};
use crate::telemetry::{Metrics, spans};

#[derive(Default)]
pub(super) struct Models(pub(super) HashMap<Name, (Arc<Model>, Workers<ModelReply>)>);

impl Models {
    /// A service that has not changed is kept, and with it its count of calls under way. A model that
    /// cannot be set up is an error only if it `is_needed`.
    pub(super) fn updated(
        &self,
        config: &Config,
        metrics: &Metrics,
        is_needed: impl Fn(&Name) -> bool,
    ) -> anyhow::Result<Self> {
        let mut services = HashMap::new();
        for (name, settings) in &config.models {
            let service = match self.0.get(name).filter(|(old, _)| **old == *settings) {
                Some(kept) => Ok(Some(kept.clone())),
                None => model::service(settings).map(|service| {
                    let model = settings.model.as_deref().unwrap_or(name);
                    let service = spans::model(&settings.provider.to_string(), model, service?);
                    Some((Arc::new(settings.clone()), metrics.worker(name, service)))
                }),
            };
            match service.with_context(|| format!("models.{name}")) {
                Ok(service) => services.extend(service.map(|service| (name.clone(), service))),
                Err(error) if is_needed(name) => return Err(error),
                Err(error) => tracing::debug!(
                    cause = format!("{error:#}"),
                    "a model that no server uses cannot be set up"
                ),
            }
        }
        Ok(Self(services))
    }
}

/// The workers that `find` gives, called directly. A full one makes the job wait, as `busy` does.
pub(super) fn in_process<T: Send + Sync + 'static, Reply: Send + 'static>(
    services: watch::Receiver<T>,
    find: fn(&T, &Name) -> Option<Workers<Reply>>,
) -> Workers<Reply> {
    // Only one job of each server is in a worker's own queue, so servers get its slots in turn.
    let semaphore = KeyedSemaphore::new(1);
    Workers::new(service_fn(move |offer: Offer| {
        let (service, semaphore) = (find(&services.borrow(), &offer.to), semaphore.clone());
        async move {
            let permit = semaphore.acquire((offer.to.clone(), offer.job.who.server.clone()), 1).await;
            let mut service = service.ok_or(Undelivered::NoWorker)?.ready_oneshot().await?;
            drop(permit);
            offer.taken.set();
            service.call(offer).await
        }
    }))
}
