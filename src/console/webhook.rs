//! Says in a chat that requests are waiting. It sends names from the settings, and no word of a peer's.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use http::header::CONTENT_TYPE;
use http::{Request, Uri};
use http_body_util::Full;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::Console;
use crate::config::Template;
use crate::net::body::root_cause;
use crate::net::client::{self, Client};
use crate::protocol::Job;

/// Slack takes a message a second. What arrives in a pause shares the next message.
const PAUSE: Duration = Duration::from_secs(2);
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
    async fn post(&self, text: String) -> anyhow::Result<()> {
        let body = Full::from(json!({"text": text}).to_string());
        let request = Request::post(&self.uri).header(CONTENT_TYPE, "application/json").body(body)?;
        let response = timeout(TIMEOUT, self.client.request(request)).await.context("no response")?;
        let status = response.map_err(|error| anyhow!(root_cause(&error)))?.status();
        ensure!(status.is_success(), "HTTP {status}");
        Ok(())
    }
}

/// Never returns. A message that fails is not sent again, since it may have arrived.
pub(super) async fn notify_of_arrivals(console: &Console) {
    let mut notified = 0;
    loop {
        console.inbox.new_review.notified().await;
        let (waiting, settings) = (console.inbox.all(), console.settings());
        let new: Vec<_> = waiting.iter().filter(|review| review.is_new && review.number > notified).collect();
        let Some(last) = new.last() else { continue };
        notified = last.number;
        if let Some((webhook, url)) = settings.webhook.as_ref().zip(console.url())
            && let Err(error) = webhook.post(message(&last.job, new.len(), &url)).await
        {
            tracing::warn!(cause = format!("{error:#}"), "the console's webhook failed");
        }
        drop(waiting);
        sleep(PAUSE).await;
    }
}

fn message(job: &Job, count: usize, url: &str) -> String {
    let (what, who) = (if job.answer.is_some() { "An answer for" } else { "A prompt from" }, &job.who);
    match count {
        1 => format!(
            "{what} server `{}` of agent `{}/{}` is waiting for review: {url}#inbox/{}",
            who.server, who.namespace, who.agent, job.id
        ),
        _ => format!("{count} more requests are waiting for review: {url}#inbox"),
    }
}
