//! How the commands that read or change state reach the keeper.

use std::sync::Arc;

use anyhow::Context;
use async_nats::Client;
use tokio::sync::watch;
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};

use super::embedded_keeper;
use crate::broker;
use crate::config::Config;
use crate::keeper::KeeperSettings;
use crate::limits::KeeperRetry;
use crate::protocol::subjects::ClientRole;
use crate::protocol::{Keeper, KeeperRequest};
use crate::store::{Sqlite, Store};
use crate::telemetry::Metrics;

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
            let keeper_settings = watch::channel(Arc::new(KeeperSettings::without_policy(config.clone()))).1;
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
        Ok(Self {
            keeper: with_retries(broker::keeper(client.clone(), ClientRole::Operator)),
            reached,
            config,
            client: Some(client),
        })
    }
}

/// `keeper`, with an operator's requests repeated while it is being replaced.
pub(super) fn with_retries(Keeper(keeper): Keeper) -> Keeper {
    Keeper(BoxCloneSyncService::new(service_fn(move |request: KeeperRequest| {
        let keeper = keeper.clone();
        KeeperRetry::OPERATOR.run(move || keeper.clone().oneshot(request.clone()))
    })))
}
