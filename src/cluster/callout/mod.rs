//! Answers NATS's auth callout: a sidecar shows its service-account token, and gets the subjects of
//! that agent alone.

mod issuer;
mod rights;
mod token_review;

use std::time::Duration;

use anyhow::{Context, ensure};
use async_nats::{Client, Message};
use futures::StreamExt;

pub use self::issuer::Issuer;
use self::issuer::{Grant, Knock};
pub use self::rights::sidecar_rights;
use self::token_review::Reviewer;
use crate::config::{self, Live};

/// Only the server can publish here, and only in the callout's own account.
const SUBJECT: &str = "$SYS.REQ.USER.AUTH";
const REVIEWS_AT_ONCE: usize = 64;

pub struct Callout {
    issuer: Issuer,
    reviewer: Reviewer,
    account: String,
    lease: Duration,
    config: Live,
}

impl Callout {
    pub fn new(settings: &config::Callout, config: Live) -> anyhow::Result<Self> {
        Ok(Self {
            issuer: Issuer::from_file(&settings.seed_file)?,
            reviewer: Reviewer::new(settings)?,
            account: settings.account.clone(),
            lease: settings.lease.0,
            config,
        })
    }

    /// Subscribes, and returns the work of answering. It needs no store, so keepers on standby share it.
    pub async fn serve(self, client: Client) -> anyhow::Result<impl Future<Output = ()>> {
        let knocks = client.queue_subscribe(SUBJECT, "sluice".into()).await?;
        Ok(
            async move { knocks.for_each_concurrent(REVIEWS_AT_ONCE, |knock| self.answer(&client, knock)).await },
        )
    }

    async fn answer(&self, client: &Client, message: Message) {
        let (Some(knock), Some(reply_to)) = (Knock::read(&message.payload), message.reply) else {
            return tracing::warn!("ignored an auth request that cannot be read; is `xkey` set in NATS?");
        };
        let grant = self.decide(&knock).await;
        match &grant {
            Ok(grant) => {
                tracing::debug!(agent = grant.name, from = knock.host(), "admitted a sidecar to NATS")
            }
            Err(cause) => {
                tracing::warn!(
                    from = knock.host(),
                    cause = format!("{cause:#}"),
                    "refused a connection to NATS"
                )
            }
        }
        match self.issuer.respond(&knock, grant.ok()) {
            Ok(response) => drop(client.publish(reply_to, response.into()).await),
            Err(error) => tracing::error!(%error, "cannot sign an auth response"),
        }
    }

    async fn decide(&self, knock: &Knock) -> anyhow::Result<Grant<'_>> {
        let (namespace, agent) = self.reviewer.identify(knock.token().context("it has no token")?).await?;
        // Any pod can have such a token made for itself, so being in the cluster is not enough.
        ensure!(self.config.now().knows(&namespace, &agent), "`agents` does not list {namespace}/{agent}");
        Ok(Grant {
            name: format!("{namespace}/{agent}"),
            account: &self.account,
            rights: sidecar_rights(&namespace, &agent),
            lease: self.lease,
        })
    }
}
