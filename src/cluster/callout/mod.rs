//! Answers NATS's auth callout: a sidecar shows its service-account token, and gets the subjects of
//! that agent alone.

mod issuer;
mod token_review;

use std::time::Duration;

use anyhow::{Context, ensure};
use async_nats::{Client, Message};
use futures::StreamExt;

pub use self::issuer::Issuer;
use self::issuer::{AuthRequest, AuthorizedUser};
use self::token_review::TokenReviewer;
use crate::config::{self, Live};
use crate::protocol::rights::sidecar_rights;

/// Only the server can publish here, and only in the callout's own account.
const SUBJECT: &str = "$SYS.REQ.USER.AUTH";
const REVIEWS_AT_ONCE: usize = 64;

pub struct Callout {
    issuer: Issuer,
    reviewer: TokenReviewer,
    account: String,
    lease: Duration,
    config: Live,
}

impl Callout {
    pub fn new(settings: &config::Callout, config: Live) -> anyhow::Result<Self> {
        Ok(Self {
            issuer: Issuer::from_file(&settings.seed_file)?,
            reviewer: TokenReviewer::new(settings)?,
            account: settings.account.clone(),
            lease: settings.lease.0,
            config,
        })
    }

    /// Subscribes, and returns the work of answering. It needs no store, so keepers on standby answer too.
    pub async fn serve(self, client: Client) -> anyhow::Result<impl Future<Output = ()>> {
        // NATS takes the first answer. In a queue group, a keeper that has vanished would keep its share.
        let requests = client.subscribe(SUBJECT).await?;
        Ok(async move {
            requests.for_each_concurrent(REVIEWS_AT_ONCE, |request| self.answer(&client, request)).await
        })
    }

    async fn answer(&self, client: &Client, message: Message) {
        let (Some(request), Some(reply_to)) = (AuthRequest::read(&message.payload), message.reply) else {
            return tracing::warn!("ignored an auth request that cannot be read; is `xkey` set in NATS?");
        };
        let user = self.decide(&request).await;
        match &user {
            Ok(user) => {
                tracing::debug!(agent = user.name, from = request.host(), "admitted a sidecar to NATS")
            }
            Err(cause) => {
                tracing::warn!(
                    from = request.host(),
                    cause = format!("{cause:#}"),
                    "refused a connection to NATS"
                )
            }
        }
        match self.issuer.respond(&request, user.ok()) {
            Ok(response) => drop(client.publish(reply_to, response.into()).await),
            Err(error) => tracing::error!(%error, "cannot sign an auth response"),
        }
    }

    async fn decide(&self, request: &AuthRequest) -> anyhow::Result<AuthorizedUser<'_>> {
        let (namespace, agent) = self.reviewer.identify(request.token().context("it has no token")?).await?;
        // Any pod can have such a token made for itself, so being in the cluster is not enough.
        ensure!(self.config.now().knows(&namespace, &agent), "`agents` does not list {namespace}/{agent}");
        Ok(AuthorizedUser {
            name: format!("{namespace}/{agent}"),
            account: &self.account,
            rights: sidecar_rights(&namespace, &agent),
            lease: self.lease,
        })
    }
}
