//! Connects the gate to its workers: over NATS, or directly in the same process.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use tower::{Service, ServiceExt, service_fn};

use crate::broker::{self, Kind};
use crate::config::{Config, Live};
use crate::gate::{Gate, Waiting};
use crate::model;
use crate::sampling::{ModelReply, Name, Offer, Undelivered, Workers};
use crate::telemetry::Metrics;

pub(super) async fn gate(live: &Live, metrics: &Metrics) -> anyhow::Result<Gate> {
    let config = live.now();
    let (approvers, models) = match &config.nats {
        Some(nats) => {
            let client = broker::connect(nats, metrics.broker_connected()?).await?;
            (broker::workers(client.clone(), Kind::Review), broker::workers(client, Kind::Model))
        }
        None => {
            let in_use = |name: &Name| config.servers.values().any(|server| server.rules.uses(name));
            (in_process(HashMap::new()), in_process(models(&config, in_use)?))
        }
    };
    Ok(Gate {
        namespace: config.namespace.resolve_name().context("namespace")?,
        agent: config.agent.resolve_name().context("agent")?,
        config: live.clone(),
        metrics: metrics.clone(),
        waiting: Waiting::default(),
        approvers,
        models,
    })
}

/// A service for each wanted model that Sluice calls itself.
pub(super) fn models(
    config: &Config,
    wanted: impl Fn(&Name) -> bool,
) -> anyhow::Result<HashMap<Name, Workers<ModelReply>>> {
    let mut services = HashMap::new();
    for (name, settings) in config.models.iter().filter(|(name, _)| wanted(name)) {
        let service = model::service(settings).with_context(|| format!("models.{name}"))?;
        services.extend(service.map(|service| (name.clone(), service)));
    }
    Ok(services)
}

/// A full service makes the job wait, as `busy` does over NATS.
fn in_process<Reply: Send + 'static>(services: HashMap<Name, Workers<Reply>>) -> Workers<Reply> {
    let services = Arc::new(services);
    Workers::new(service_fn(move |offer: Offer| {
        let service = services.get(&offer.to).cloned();
        async move {
            let mut service = service.ok_or(Undelivered::NoWorker)?.ready_oneshot().await?;
            offer.taken.set();
            service.call(offer).await
        }
    }))
}
