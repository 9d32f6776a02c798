//! A server's settings, resolved and ready to connect with.

use std::sync::Arc;

use crate::config::{Config, Endpoint, Server};
use crate::transport::{Launch, Remote};

pub(super) struct Setup {
    pub(super) server: Arc<Server>,
    pub(super) connector: Connector,
}

pub(super) enum Connector {
    Remote(Arc<Remote>),
    Command(Launch),
}

impl Setup {
    pub(super) fn new(server: &Arc<Server>, config: &Config) -> anyhow::Result<Self> {
        let limit = config.limits.message_bytes.0;
        let connector = match &server.endpoint {
            Endpoint::Remote(remote) => Connector::Remote(Remote::new(remote, limit)?.into()),
            Endpoint::Command(command) => {
                Connector::Command(Launch::new(&server.name, command, &config.secret_variables(), limit)?)
            }
        };
        Ok(Self { server: server.clone(), connector })
    }

    pub(super) fn is_hosted(&self) -> bool {
        matches!(self.connector, Connector::Command(_))
    }
}
