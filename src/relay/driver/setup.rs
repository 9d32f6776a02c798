//! A server's settings, resolved and ready to connect with.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, bail};

use crate::config::{Config, Direct, Endpoint, Provider, Server};
use crate::limits::Accounts;
use crate::oauth::Authorizer;
use crate::transport::{Children, Launch, Remote, Secrets};

pub(crate) struct Setup {
    pub(crate) server: Arc<Server>,
    pub(crate) connector: Connector,
    pub(crate) has_envelopes: bool,
    pub(crate) direct_token: Option<String>,
    /// Set if children are to be pointed at the direct door.
    pub(crate) door: Option<SocketAddr>,
}

pub(crate) enum Connector {
    Remote(Arc<Remote>),
    Command(Arc<Children>),
}

impl Setup {
    pub(crate) fn new(
        server: &Arc<Server>,
        config: &Config,
        secrets: &Secrets,
        accounts: &Accounts,
        door: Option<SocketAddr>,
    ) -> anyhow::Result<Self> {
        let needs_restart = "with --stdio, turning on `direct` needs a restart";
        let door = server.direct.as_ref().map(|_| door.context(needs_restart)).transpose()?;
        let door_host = door.map(|address| address.ip().to_string());
        let limit = config.limits.message_bytes.0;
        let connector = match &server.endpoint {
            Endpoint::Remote(remote) => {
                let connection = Remote::new(remote, limit, accounts)?;
                Connector::Remote(
                    connection.with_oauth(Authorizer::new(&server.name, remote, config)?).into(),
                )
            }
            Endpoint::Command(command) => {
                let (server, launch) =
                    (server.name.clone(), Launch::new(command, secrets, door_host.as_deref())?);
                Connector::Command(Children { server, launch, limit, accounts: accounts.clone() }.into())
            }
            Endpoint::DoorOnly => bail!("has neither `url` nor `command`"),
        };
        let mut models = server.rules.models.iter().filter_map(|name| config.models.get(name));
        let has_envelopes = models.any(|model| model.provider == Provider::Envelope);
        let direct_token = server.direct.as_ref().map(Direct::resolve_token).transpose()?.flatten();
        Ok(Self { server: server.clone(), connector, has_envelopes, direct_token, door })
    }

    pub(crate) fn is_child(&self) -> bool {
        matches!(self.connector, Connector::Command(_))
    }
}
