//! What the console's handlers share.

use std::sync::{Arc, OnceLock};

use anyhow::Context;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::access::Access;
use super::inbox::Inbox;
use crate::config::{self, Live, Template};
use crate::net::webhook::Webhook;
use crate::protocol::Keeper;

pub(super) struct ConsoleState {
    pub(super) config: Live,
    pub(super) keeper: Keeper,
    pub(super) inbox: Arc<Inbox>,
    /// Set once it listens.
    pub(super) own_url: OnceLock<Url>,
    /// Ends the long polls.
    pub(super) closing: CancellationToken,
    settings: Mutex<Arc<Settings>>,
}

/// The file's keys, with their variables resolved.
pub(super) struct Settings {
    pub(super) access: Access,
    pub(super) url: Option<Url>,
    pub(super) webhook: Option<Webhook>,
}

impl ConsoleState {
    pub(super) fn new(config: Live, keeper: Keeper, settings: Settings) -> Self {
        Self {
            config,
            keeper,
            inbox: Arc::default(),
            own_url: OnceLock::new(),
            closing: CancellationToken::new(),
            settings: Mutex::new(settings.into()),
        }
    }

    pub(super) fn replace_settings(&self, settings: Settings) {
        *self.settings.lock() = settings.into();
    }

    pub(super) fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    pub(super) fn url(&self) -> Option<String> {
        let own = self.own_url.get()?;
        Some(self.settings().url.as_ref().unwrap_or(own).to_string())
    }
}

impl Settings {
    pub(super) fn new(keys: &config::Console, made_token: &str) -> anyhow::Result<Self> {
        Ok(Self {
            access: Access::new(keys, made_token)?,
            url: keys.url.as_ref().map(Template::resolve_url).transpose().context("console.url")?,
            webhook: keys.webhook.as_ref().map(Webhook::new).transpose().context("console.webhook")?,
        })
    }
}
