//! How the commands that read or change state reach the keeper.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_nats::Client;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};

use super::sidecar::embedded_keeper;
use crate::broker::{self, Party};
use crate::config::Config;
use crate::keeper::Terms;
use crate::protocol::{AdminOrder, Keeper, KeeperFault, Order, Told};
use crate::store::{Sqlite, Store};
use crate::telemetry::Metrics;

/// A stop must not fail because a keeper or a NATS node is being replaced just then.
const KEEPER_PATIENCE: Duration = Duration::from_secs(3);
const STORE_PATIENCE: Duration = Duration::from_secs(20);

pub struct Operator {
    pub keeper: Keeper,
    /// Which store this is.
    pub reached: String,
    pub config: Arc<Config>,
    pub(super) client: Option<Client>,
}

impl Operator {
    pub async fn connect(config: Arc<Config>) -> anyhow::Result<Self> {
        let Some(nats) = &config.nats else {
            // These commands admit nothing, so a faulty policy file must not stand in their way.
            // Nor are they in charge: their file's `retention` may not be the proxies'.
            let terms = watch::channel(Arc::new(Terms { config: config.clone(), policy: None })).1;
            let reached = Sqlite::in_folder(&config.state_dir()?).describe();
            return Ok(Self {
                keeper: embedded_keeper(terms, false, &Metrics::new()?)?,
                reached,
                config,
                client: None,
            });
        };
        let client = broker::probe(nats, &Party::Operator).await?;
        let reached = format!(
            "JetStream, through the keeper at {}",
            broker::hosts(&nats.addresses().context("nats.url")?)
        );
        Ok(Self { keeper: patient(broker::keeper(client.clone())), reached, config, client: Some(client) })
    }
}

pub(super) fn patient(keeper: Keeper) -> Keeper {
    Keeper(BoxCloneSyncService::new(service_fn(move |order| {
        let keeper = keeper.clone();
        async move {
            match order {
                Order::Admin(order) => insist(keeper, order).await,
                order => keeper.0.oneshot(order).await,
            }
        }
    })))
}

async fn insist(keeper: Keeper, order: AdminOrder) -> Result<Told, KeeperFault> {
    let began = Instant::now();
    loop {
        let told = keeper.0.clone().oneshot(Order::Admin(order.clone())).await;
        let patience = match told {
            Ok(_) | Err(KeeperFault::Invalid(_)) => Duration::ZERO,
            Err(KeeperFault::Absent | KeeperFault::BrokerDown) => KEEPER_PATIENCE,
            Err(_) => STORE_PATIENCE,
        };
        if began.elapsed() >= patience {
            return told;
        }
        sleep(Duration::from_millis(100)).await;
    }
}
