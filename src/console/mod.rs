//! Approver `console`: a JSON API and a web page, where people review requests and set the controls.
//!
//! It stores nothing. Reviews are held for as long as their sidecars wait, and all else is the keeper's.

mod access;
mod api;
mod assets;
mod error;
mod inbox;
mod notify;
mod response;
mod session;
mod shared;
mod state;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Once};

use axum::middleware::map_response;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::shared::{Link, SharedConsole, running_consoles};
use self::state::{ConsoleState, Settings};
use crate::broker::PendingDecision;
use crate::config::{Config, Live};
use crate::net::server;
use crate::protocol::{Keeper, Workers};
use crate::telemetry::logs;

pub struct Console {
    pub listen: SocketAddr,
    state: Arc<ConsoleState>,
    /// For as long as the file names no user.
    made_token: String,
    link_printed: Once,
}

impl Console {
    /// `None` if the file has no console.
    pub fn new(config: &Live, keeper: Keeper) -> anyhow::Result<Option<Arc<Self>>> {
        let now = config.now();
        let Some(keys) = &now.console else { return Ok(None) };
        let made_token = crate::mcp::build::token();
        let state = ConsoleState::new(config.clone(), keeper, Settings::new(keys, &made_token)?).into();
        Ok(Some(Arc::new(Self { listen: keys.listen(), state, made_token, link_printed: Once::new() })))
    }

    /// Shows a review until someone decides it, or its future is dropped.
    pub fn inbox(&self) -> Workers<PendingDecision> {
        self.state.inbox.service()
    }

    /// Serves until `stop`.
    pub fn open(
        &self,
        listener: TcpListener,
        stop: CancellationToken,
        connections: TaskTracker,
    ) -> anyhow::Result<()> {
        let mut address = listener.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let _ = self.state.own_url.set(format!("http://{address}/").parse()?);
        self.print_login_link();
        tracing::info!(url = self.state.url(), "the console is open");

        let router = assets::router()
            .merge(api::router(self.state.clone()))
            .layer(map_response(response::add_security_headers));
        tokio::spawn(server::serve_router(listener, router, stop.clone(), connections));
        let state = self.state.clone();
        tokio::spawn(async move {
            stop.run_until_cancelled(notify::announce_arrivals(&state)).await;
            state.closing.cancel();
        });
        Ok(())
    }

    /// Returns the step that puts the new settings in force, which cannot fail.
    pub fn prepare(&self, config: &Config) -> anyhow::Result<impl FnOnce() + use<'_>> {
        let settings =
            config.console.as_ref().map(|keys| Settings::new(keys, &self.made_token)).transpose()?;
        Ok(move || {
            if let Some(settings) = settings {
                self.state.replace_settings(settings);
                self.print_login_link();
            }
        })
    }

    /// `None` until it is open.
    pub fn link(&self) -> Option<Link> {
        let token = self.state.settings().access.has_made_token.then(|| self.made_token.clone());
        Some(Link { url: self.state.url()?, token })
    }

    /// Past the log, which may be shipped elsewhere.
    fn print_login_link(&self) {
        if let Some(link) = self.link().filter(|link| link.token.is_some()) {
            let line = format!("Log in to the Sluice console: {link}\n");
            self.link_printed.call_once(|| logs::write_line(line));
        }
    }
}
