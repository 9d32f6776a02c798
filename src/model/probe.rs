//! Tries a model's credentials by requests that cost nothing.

use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use http::Method;

use super::credentials::Credentials;
use super::endpoint::Endpoint;
use crate::config::Model;
use crate::protocol::FailureKind;

const TIMEOUT: Duration = Duration::from_secs(25);

/// `None` if the key is not to be had here, and this process would not use it. `is_used_here` says whether it would.
pub async fn probe(model: &Model, is_used_here: bool) -> Option<anyhow::Result<&'static str>> {
    let endpoint = Endpoint::new(model).ok()?;
    // This machine's own identity says nothing of the workers'.
    if endpoint.credentials.is_cloud() && !is_used_here {
        return None;
    }
    Some(
        tokio::time::timeout(TIMEOUT, try_key(&endpoint))
            .await
            .context("the provider did not answer in 25 s")
            .flatten(),
    )
}

async fn try_key(endpoint: &Endpoint) -> anyhow::Result<&'static str> {
    let has_key = !matches!(endpoint.credentials, Credentials::None);
    let accepted = if has_key { "its provider takes the credentials" } else { "its provider answers" };
    let mut refusal = None;
    if let Some(url) = &endpoint.address.list_url {
        let list = async |with_key| endpoint.send(Method::GET, url.as_str(), Bytes::new(), with_key).await;
        // Some gateways show their list to anyone, and a key may be allowed to call a model and not to list them.
        match list(true).await {
            Ok(_) if !has_key || list(false).await.is_err() => return Ok(accepted),
            Err(fault) if fault.failure.kind == FailureKind::Credentials => {
                refusal = Some(fault.failure.error)
            }
            _ => {}
        }
    }
    // With no prompt, it is refused for that as soon as the key has passed. A gateway may look at the body first.
    let url = endpoint.address.url.as_str();
    let call = async |with_key| {
        endpoint
            .send(Method::POST, url, Bytes::from_static(b"{}"), with_key)
            .await
            .err()
            .map(|fault| fault.failure)
    };
    let has_passed = match call(true).await {
        Some(failure) if failure.kind == FailureKind::Provider => false,
        Some(failure) if failure.kind != FailureKind::BadRequest => bail!(failure.error),
        _ => !has_key || call(false).await.is_some_and(|failure| failure.kind == FailureKind::Credentials),
    };
    match refusal {
        _ if has_passed => Ok(accepted),
        Some(cause) => bail!(cause),
        None => Ok("its provider answers, and does not say whether it takes the credentials"),
    }
}
