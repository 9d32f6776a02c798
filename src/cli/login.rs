//! `sluice login` and `sluice logout`.

use std::io::{Write, stdout};
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use indexmap::IndexMap;
use url::Url;

use crate::config::{Config, Endpoint, Grant, Remote, Source, Template};
use crate::oauth::{self, PendingLogin, Resource};

pub(super) const LOGIN_EXAMPLES: &str = "\
A proxy that is running uses the login at once.

Examples:
  A server of a file:
    sluice login docs -c sluice.yaml

  The server of a proxy's --upstream:
    sluice login https://example.com/mcp";

pub(super) const LOGOUT_EXAMPLES: &str = "\
It also asks the authorization server to revoke the tokens.

Examples:
  A server of a file:
    sluice logout docs -c sluice.yaml

  The server of a proxy's --upstream:
    sluice logout https://example.com/mcp";

#[derive(clap::Args)]
pub(super) struct Login {
    /// The server's name in the config file, or its URL
    server: String,
    /// Only print the address to open
    #[arg(long)]
    no_browser: bool,
}

#[derive(clap::Args)]
pub(super) struct Logout {
    /// The server's name in the config file, or its URL
    server: String,
}

impl Login {
    pub(super) async fn run(self, source: &Source) -> anyhow::Result<()> {
        let config = source.load()?;
        let remote = find(&self.server, &config)?;
        ensure!(
            !remote.has_own_token(),
            "this server has a token in `headers` or `tokenFile`, so it would use no login"
        );
        ensure!(
            remote.oauth.as_ref().is_none_or(|oauth| oauth.grant() == Grant::AuthorizationCode),
            "this server uses client credentials, which need no login; to log in with that client, add `grant: authorization_code` to its `oauth`"
        );
        let login = PendingLogin::begin(Resource::new(&remote, &config)?).await?;
        let scopes = login.scopes();
        if !scopes.is_empty() {
            writeln!(stdout(), "Sluice asks for these scopes: {scopes}")?;
        }
        let lead = match !self.no_browser && open_browser(&login.url, &config) {
            true => "Log in in the browser. If it does not open, go to:",
            false => "To log in, open this address in a browser on this machine:",
        };
        writeln!(stdout(), "{lead}\n\n  {}\n", login.url)?;
        let file = login.finish().await?;
        Ok(writeln!(stdout(), "Logged in. The tokens are in {}.", file.display())?)
    }
}

impl Logout {
    pub(super) async fn run(self, source: &Source) -> anyhow::Result<()> {
        let config = source.load()?;
        let outcome = match oauth::log_out(&Resource::new(&find(&self.server, &config)?, &config)?).await? {
            oauth::Logout::NoLogin => {
                format!("{} has no login to this server.", config.state_dir()?.display())
            }
            oauth::Logout::Revoked => "Logged out. The tokens are deleted and revoked.".into(),
            oauth::Logout::Forgotten(cause) => {
                format!("Logged out. The tokens are deleted, but not revoked: {cause}.")
            }
        };
        Ok(writeln!(stdout(), "{outcome}")?)
    }
}

/// A URL that a server of the file has means that server, with its settings.
fn find(server: &str, config: &Config) -> anyhow::Result<Remote> {
    let remotes = || {
        config.servers.values().filter_map(|server| match &server.endpoint {
            Endpoint::Remote(remote) => Some((&*server.name, remote)),
            _ => None,
        })
    };
    if let Some((_, remote)) = remotes().find(|(name, _)| *name == server) {
        return Ok(remote.clone());
    }
    ensure!(
        !config.servers.contains_key(server),
        "server `{server}` has no `url`, and only such a server has a login"
    );
    let url = match oauth::url_of_id(&config.state_dir()?, server) {
        Some(url) => Template::literal(url),
        None if server.contains('/') => Template::literal(server.trim()),
        None if config.path.is_none() => {
            bail!(
                "{server:?} is not a URL; give the server's URL, or with -c the config file that has this name"
            )
        }
        None => {
            let names: Vec<_> = remotes().map(|(name, _)| name).collect();
            let names = if names.is_empty() { "none".into() } else { names.join(", ") };
            bail!(
                "the file has no server {server:?}; give a URL, or one of its servers that have one: {names}"
            )
        }
    };
    let wanted = url.resolve_url().context("the server's URL")?;
    let of_file = remotes().find(|(_, remote)| remote.url.resolve_url().is_ok_and(|url| url == wanted));
    Ok(of_file.map_or_else(
        || Remote {
            url,
            headers: IndexMap::new(),
            token_file: None,
            ca_file: None,
            oauth: None,
            is_in_file: false,
        },
        |(_, remote)| remote.clone(),
    ))
}

/// Whether a program was started. It is not waited for, since it may be the browser itself.
fn open_browser(url: &Url, config: &Config) -> bool {
    open::commands(url.as_str()).into_iter().any(|mut command| {
        for secret in
            config.secret_variables().iter().filter(|name| !matches!(name.as_str(), "HOME" | "PATH" | "USER"))
        {
            command.env_remove(secret);
        }
        // In a group of its own, so that Ctrl-C here does not close the browser.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().is_ok()
    })
}
