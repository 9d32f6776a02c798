//! Posts a message to a Slack-compatible URL.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use http::header::CONTENT_TYPE;
use http::{Request, Uri};
use http_body_util::Full;
use serde_json::json;
use tokio::time::timeout;

use crate::config::Template;
use crate::net::body::root_cause;
use crate::net::client::{self, Client};

const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Webhook {
    client: Client,
    uri: Uri,
}

impl Webhook {
    pub(super) fn new(url: &Template) -> anyhow::Result<Self> {
        let url = url.resolve_url()?;
        Ok(Self { client: client::for_url(&url, None)?, uri: url.as_str().parse()? })
    }

    /// The errors leave out the URL, which is the secret.
    pub(super) async fn post(&self, text: String) -> anyhow::Result<()> {
        let body = Full::from(json!({"text": text}).to_string());
        let request = Request::post(&self.uri).header(CONTENT_TYPE, "application/json").body(body)?;
        let response = timeout(TIMEOUT, self.client.request(request)).await.context("no response")?;
        let status = response.map_err(|error| anyhow!(root_cause(&error)))?.status();
        ensure!(status.is_success(), "HTTP {status}");
        Ok(())
    }
}
