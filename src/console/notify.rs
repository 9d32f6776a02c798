//! Says in a chat that requests are waiting. It sends names from the settings, and no word of a peer's.

use tokio::time::sleep;

use super::state::ConsoleState;
use crate::net::webhook::PAUSE;
use crate::protocol::Job;

/// Never returns. A message that fails is not sent again, since it may have arrived.
pub(super) async fn announce_arrivals(console: &ConsoleState) {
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
