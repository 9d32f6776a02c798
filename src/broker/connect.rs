use std::time::Duration;

use anyhow::{Context, bail};
use async_nats::connection::State;
use async_nats::{Auth, AuthError, Client, ConnectOptions, Event, ServerAddr};
use prometheus::IntGauge;

use super::HEARTBEAT;
use crate::config::Nats;
use crate::net::token_file::TokenFile;
use crate::protocol::subjects::ClientRole;

/// Returns at once, and keeps connecting for as long as the process lives: ordinary MCP traffic must
/// flow while the broker is down.
pub async fn connect(nats: &Nats, role: &ClientRole, connected: Option<IntGauge>) -> anyhow::Result<Client> {
    let addresses = nats.addresses().context("nats.url")?;
    let broker = hosts(&addresses);
    let last_problem = parking_lot::Mutex::new(String::new());
    let on_event = move |event: Event| {
        let is_new = std::mem::replace(&mut *last_problem.lock(), event.to_string()) != event.to_string();
        match event {
            Event::Connected => tracing::info!(broker, "connected to NATS"),
            Event::Disconnected => tracing::warn!(broker, "lost the connection to NATS"),
            Event::ClientError(ref cause) if is_new => {
                tracing::warn!(broker, %cause, "cannot connect to NATS, and will keep trying")
            }
            ref problem if is_new => tracing::warn!(broker, %problem, "NATS reports a problem"),
            _ => {}
        }
        if let (Some(connected), Event::Connected | Event::Disconnected) = (&connected, &event) {
            connected.set((event == Event::Connected).into());
        }
        std::future::ready(())
    };
    let pause = |attempts: usize| Duration::from_millis(50 * attempts.saturating_sub(1).min(20) as u64);
    let options =
        options(nats, role, &addresses).await?.retry_on_initial_connect().reconnect_delay_callback(pause);
    Ok(options.event_callback(on_event).connect(addresses).await?)
}

/// Connects once, or says why not.
pub async fn probe(nats: &Nats, role: &ClientRole) -> anyhow::Result<Client> {
    let addresses = nats.addresses().context("nats.url")?;
    let broker = hosts(&addresses);
    let client = match options(nats, role, &addresses).await?.connect(addresses).await {
        Ok(client) => client,
        Err(error) => bail!("cannot connect to NATS at {broker}: {error}"),
    };
    if !client.is_server_compatible(2, 10, 0) {
        bail!("NATS at {broker} is version {}; Sluice needs 2.10 or later", client.server_info().version);
    }
    Ok(client)
}

pub fn is_connected(client: &Client) -> bool {
    client.connection_state() == State::Connected
}

async fn options(nats: &Nats, role: &ClientRole, addresses: &[ServerAddr]) -> anyhow::Result<ConnectOptions> {
    let in_url = addresses.iter().find_map(|address| Some((address.username()?, address.password())));
    let mut options =
        match (&nats.creds_file, &nats.token_file, nats.user.as_ref().zip(nats.password.as_ref()), in_url) {
            (Some(path), ..) => ConnectOptions::with_credentials_file(path)
                .await
                .with_context(|| format!("nats.credsFile {}", path.display()))?,
            (_, Some(path), ..) => {
                std::fs::metadata(path).with_context(|| format!("nats.tokenFile {}", path.display()))?;
                let file = TokenFile::new(path.clone());
                ConnectOptions::with_auth_callback(move |_| std::future::ready(token_from(&file)))
            }
            (_, _, Some((user, password)), _) => ConnectOptions::with_user_and_password(
                user.resolve().context("nats.user")?,
                password.resolve().context("nats.password")?,
            ),
            (.., Some((user, Some(password)))) => {
                ConnectOptions::with_user_and_password(unescape(user), unescape(password))
            }
            (.., Some((token, None))) => ConnectOptions::with_token(unescape(token)),
            (.., None) => ConnectOptions::new(),
        };
    if let Some(ca) = &nats.ca_file {
        options = options.add_root_certificates(ca.clone()).require_tls(true);
    }
    if let Some((cert, key)) = nats.cert_file.clone().zip(nats.key_file.clone()) {
        options = options.add_client_certificate(cert, key).require_tls(true);
    }
    // At the default of a minute, a frozen node would go unnoticed for several.
    Ok(options.name("sluice").custom_inbox_prefix(role.inbox()).ping_interval(HEARTBEAT))
}

fn token_from(file: &TokenFile) -> Result<Auth, AuthError> {
    let mut auth = Auth::new();
    auth.token = Some(file.read().map_err(AuthError::new)?);
    Ok(auth)
}

fn unescape(part: &str) -> String {
    percent_encoding::percent_decode_str(part).decode_utf8_lossy().into()
}

/// For messages: the addresses without their passwords.
pub fn hosts(addresses: &[ServerAddr]) -> String {
    addresses
        .iter()
        .map(|address| format!("{}:{}", address.host(), address.port()))
        .collect::<Vec<_>>()
        .join(",")
}
