//! A server's settings, resolved and ready to connect with.

use std::sync::Arc;

use anyhow::{Context, ensure};

use crate::config::{Config, Endpoint, Provider, Server, Template};
use crate::limits::Accounts;
use crate::transport::{Children, Launch, Remote, Secrets};

pub(crate) struct Setup {
    pub(crate) server: Arc<Server>,
    pub(crate) connector: Connector,
    pub(crate) has_envelopes: bool,
    pub(crate) direct_token: Option<String>,
    /// Set if children are to be pointed at the direct door.
    pub(crate) direct_url: Option<Arc<str>>,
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
        direct_url: Option<Arc<str>>,
    ) -> anyhow::Result<Self> {
        let limit = config.limits.message_bytes.0;
        let connector = match &server.endpoint {
            Endpoint::Remote(remote) => Connector::Remote(Remote::new(remote, limit, accounts)?.into()),
            Endpoint::Command(command) => {
                let (server, launch) = (server.name.clone(), Launch::new(command, secrets)?);
                Connector::Command(Children { server, launch, limit, accounts: accounts.clone() }.into())
            }
        };
        let mut models = server.rules.models.iter().filter_map(|name| config.models.get(name));
        let has_envelopes = models.any(|model| model.provider == Provider::Envelope);
        let direct_token =
            server.direct.as_ref().and_then(|direct| direct.token.as_ref()).map(Template::resolve);
        let direct_token =
            direct_token.transpose().context("direct.token")?.map(|token| token.trim().to_owned());
        ensure!(
            direct_token.as_ref().is_none_or(|token| token.len() >= 16),
            "direct.token must have at least 16 characters"
        );
        let direct_url = server
            .direct
            .as_ref()
            .map(|_| direct_url.context("with --stdio, turning on `direct` needs a restart"))
            .transpose()?;
        Ok(Self { server: server.clone(), connector, has_envelopes, direct_token, direct_url })
    }

    pub(crate) fn is_child(&self) -> bool {
        matches!(self.connector, Connector::Command(_))
    }
}
