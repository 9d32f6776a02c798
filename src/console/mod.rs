//! Approver `console`: a JSON API and a web page, where people review requests and set the controls.
//!
//! It stores nothing. Reviews are held for as long as their sidecars wait, and all else is the keeper's.

mod access;
mod api;
mod assets;
mod inbox;
mod session;
mod shared;
mod web;
mod webhook;

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Once, OnceLock};

use anyhow::Context;
use hyper::service::service_fn;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::Url;

use self::access::Access;
use self::inbox::Inbox;
pub use self::shared::SharedConsole;
use self::webhook::Webhook;
use crate::broker::PendingDecision;
use crate::config::{self, Config, Live, Template};
use crate::net::server;
use crate::protocol::{Keeper, Workers};

pub struct Console {
    pub listen: SocketAddr,
    config: Live,
    keeper: Keeper,
    inbox: Arc<Inbox>,
    settings: Mutex<Arc<Settings>>,
    /// For as long as the file names no user.
    made_token: String,
    link_printed: Once,
    /// Set once it listens.
    own_url: OnceLock<Url>,
    /// Ends the requests that wait for a change.
    closing: CancellationToken,
}

/// The file's keys, with their variables resolved.
struct Settings {
    access: Access,
    url: Option<Url>,
    webhook: Option<Webhook>,
}

impl Console {
    /// `None` if the file has no console.
    pub fn new(config: &Live, keeper: Keeper) -> anyhow::Result<Option<Arc<Self>>> {
        let now = config.now();
        let Some(keys) = &now.console else { return Ok(None) };
        let made_token = crate::mcp::build::token();
        Ok(Some(Arc::new(Self {
            listen: keys.listen(),
            config: config.clone(),
            keeper,
            inbox: Arc::default(),
            settings: Mutex::new(Settings::new(keys, &made_token)?.into()),
            made_token,
            link_printed: Once::new(),
            own_url: OnceLock::new(),
            closing: CancellationToken::new(),
        })))
    }

    /// Shows a review until someone decides it, or its future is dropped.
    pub fn inbox(&self) -> Workers<PendingDecision> {
        self.inbox.service()
    }

    /// Serves until `stop`.
    pub fn open(
        self: &Arc<Self>,
        listener: TcpListener,
        stop: CancellationToken,
        connections: TaskTracker,
    ) -> anyhow::Result<()> {
        let mut address = listener.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let _ = self.own_url.set(format!("http://{address}/").parse()?);
        self.print_login_link();
        tracing::info!(url = self.url(), "the console is open");

        let console = self.clone();
        let service = service_fn(move |request| {
            let console = console.clone();
            async move { Ok::<_, !>(web::handle(&console, request).await) }
        });
        tokio::spawn(server::serve(listener, service, stop.clone(), connections));
        let console = self.clone();
        tokio::spawn(async move {
            stop.run_until_cancelled(webhook::notify_of_arrivals(&console)).await;
            console.closing.cancel();
        });
        Ok(())
    }

    /// Returns the step that puts the new settings in force, which cannot fail.
    pub fn prepare(&self, config: &Config) -> anyhow::Result<impl FnOnce() + use<'_>> {
        let settings =
            config.console.as_ref().map(|keys| Settings::new(keys, &self.made_token)).transpose()?;
        Ok(move || {
            if let Some(settings) = settings {
                *self.settings.lock() = settings.into();
                self.print_login_link();
            }
        })
    }

    fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    fn url(&self) -> Option<String> {
        let own = self.own_url.get()?;
        Some(self.settings().url.as_ref().unwrap_or(own).to_string())
    }

    /// Past the log, which may be shipped elsewhere. A browser sends the fragment to no server.
    fn print_login_link(&self) {
        if let Some(url) = self.url().filter(|_| self.settings().access.has_made_token) {
            let line = format!("Log in to the Sluice console: {url}#token={}\n", self.made_token);
            self.link_printed.call_once(|| drop(std::io::stderr().write_all(line.as_bytes())));
        }
    }
}

impl Settings {
    fn new(keys: &config::Console, made_token: &str) -> anyhow::Result<Self> {
        Ok(Self {
            access: Access::new(keys, made_token)?,
            url: keys.url.as_ref().map(Template::resolve_url).transpose().context("console.url")?,
            webhook: keys.webhook.as_ref().map(Webhook::new).transpose().context("console.webhook")?,
        })
    }
}
