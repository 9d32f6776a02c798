//! A port that serves the direct door, and no MCP.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::bind;
use crate::config::{Config, Tls};
use crate::direct::{self, Callers};
use crate::net::server;
use crate::net::tls::Certificate;

pub(super) struct Port {
    listener: TcpListener,
    address: SocketAddr,
    certificate: Option<Certificate>,
    /// As OpenAI's SDKs take it.
    pub(super) url: String,
}

impl Port {
    pub(super) fn open(address: SocketAddr, tls: Option<&Tls>) -> anyhow::Result<Self> {
        let certificate = tls
            .map(|tls| Certificate::load(&tls.cert_file, &tls.key_file))
            .transpose()
            .context("directTls")?;
        let listener = bind("directListen", address)?;
        let (address, scheme) = (listener.local_addr()?, if tls.is_some() { "https" } else { "http" });
        Ok(Self { url: format!("{scheme}://{}/v1", reachable(address)), listener, address, certificate })
    }

    pub(super) fn of_proxy(config: &Config) -> anyhow::Result<Option<Self>> {
        config.direct_listen.map(|address| Self::open(address, config.direct_tls.as_ref())).transpose()
    }

    pub(super) fn on_loopback() -> anyhow::Result<Self> {
        Self::open((Ipv4Addr::LOCALHOST, 0).into(), None)
    }

    /// A child would not trust the certificate.
    pub(super) fn plain_address(&self) -> Option<SocketAddr> {
        self.certificate.is_none().then_some(self.address)
    }

    pub(super) fn serve(
        self,
        callers: Arc<impl Callers + 'static>,
        stop: CancellationToken,
        connections: TaskTracker,
    ) {
        let service = move |request, inbound| {
            let callers = callers.clone();
            async move { direct::handle(&*callers, request, &inbound).await }
        };
        match self.certificate {
            Some(certificate) => {
                tokio::spawn(server::serve_tls(self.listener, certificate, service, stop, connections))
            }
            None => tokio::spawn(server::serve(self.listener, service, stop, connections)),
        };
    }
}

/// The address by which this machine reaches a port of its own.
pub(super) fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    address
}
