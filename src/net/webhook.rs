//! Posts a message to a Slack-compatible URL.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use http::header::CONTENT_TYPE;
use http::{Request, Uri};
use http_body_util::Full;
use serde_json::json;
use tokio::time::timeout;

use super::body::root_cause;
use super::client::{self, Client};
use crate::config::Template;

/// Slack takes a message a second. What arrives in a pause should share the next message.
pub const PAUSE: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Webhook {
    client: Client,
    uri: Uri,
}

impl Webhook {
    pub fn new(url: &Template) -> anyhow::Result<Self> {
        let url = url.resolve_url()?;
        Ok(Self { client: client::for_url(&url, None)?, uri: url.as_str().parse()? })
    }

    /// The errors leave out the URL, which is the secret.
    pub async fn post(&self, text: String) -> anyhow::Result<()> {
        let body = Full::from(json!({"text": text}).to_string());
        let request = Request::post(&self.uri).header(CONTENT_TYPE, "application/json").body(body)?;
        let response = timeout(TIMEOUT, self.client.request(request)).await.context("no response")?;
        let status = response.map_err(|error| anyhow!(root_cause(&error)))?.status();
        ensure!(status.is_success(), "HTTP {status}");
        Ok(())
    }
}
