//! How the commands that read or change state reach the keeper.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_nats::Client;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};

use super::embedded_keeper;
use crate::broker::{self, ClientRole};
use crate::config::Config;
use crate::keeper::KeeperSettings;
use crate::protocol::{AdminRequest, Keeper, KeeperFault, KeeperRequest, KeeperResponse};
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
            // Nor do they lead: their file's `retention` may not be the proxies'.
            let keeper_settings =
                watch::channel(Arc::new(KeeperSettings { config: config.clone(), policy: None })).1;
            let reached = Sqlite::in_folder(&config.state_dir()?).describe();
            return Ok(Self {
                keeper: embedded_keeper::start(keeper_settings, false, &Metrics::new()?)?,
                reached,
                config,
                client: None,
            });
        };
        let client = broker::probe(nats, &ClientRole::Operator).await?;
        let reached = format!(
            "JetStream, through the keeper at {}",
            broker::hosts(&nats.addresses().context("nats.url")?)
        );
        Ok(Self { keeper: patient(broker::keeper(client.clone())), reached, config, client: Some(client) })
    }
}

pub(super) fn patient(keeper: Keeper) -> Keeper {
    Keeper(BoxCloneSyncService::new(service_fn(move |request| {
        let keeper = keeper.clone();
        async move {
            match request {
                KeeperRequest::Admin(request) => insist(keeper, request).await,
                request => keeper.0.oneshot(request).await,
            }
        }
    })))
}

async fn insist(keeper: Keeper, request: AdminRequest) -> Result<KeeperResponse, KeeperFault> {
    let began = Instant::now();
    loop {
        let response = keeper.0.clone().oneshot(KeeperRequest::Admin(request.clone())).await;
        let patience = match response {
            Ok(_) | Err(KeeperFault::Invalid(_)) => Duration::ZERO,
            Err(KeeperFault::Absent | KeeperFault::BrokerDown) => KEEPER_PATIENCE,
            Err(_) => STORE_PATIENCE,
        };
        if began.elapsed() >= patience {
            return response;
        }
        sleep(Duration::from_millis(100)).await;
    }
}
