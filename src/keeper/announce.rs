//! Tells people of a budget's warning once it is stored: in the log, and by the webhook.

use std::sync::{Arc, OnceLock};

use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::KeeperSettings;
use crate::net::webhook::{PAUSE, Webhook};
use crate::protocol::BudgetWarning;

const QUEUE: usize = 4096;
/// Of one message. The rest are counted.
const MAX_LINES: usize = 20;

type Settings = watch::Receiver<Arc<KeeperSettings>>;

pub(super) struct Announcer {
    settings: Settings,
    /// Started with the first warning.
    queue: OnceLock<mpsc::Sender<BudgetWarning>>,
}

impl Announcer {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings, queue: OnceLock::new() }
    }

    pub(super) fn announce(&self, warning: BudgetWarning) {
        let BudgetWarning { id, budget, share, measure, used, limit, resets, .. } = &warning;
        tracing::warn!(id, %budget, %share, %measure, used, limit, %resets, "a budget has reached its warnAt");
        let start = || {
            let (queue, queued) = mpsc::channel(QUEUE);
            tokio::spawn(post_all(self.settings.clone(), queued));
            queue
        };
        if self.queue.get_or_init(start).try_send(warning).is_err() {
            tracing::warn!("too many warnings are waiting for the webhook, so it is not told of this one");
        }
    }
}

/// A message that fails is not sent again, since it may have arrived.
async fn post_all(settings: Settings, mut queued: mpsc::Receiver<BudgetWarning>) {
    let mut warnings = Vec::new();
    while queued.recv_many(&mut warnings, QUEUE).await > 0 {
        let (text, config) = (message(&std::mem::take(&mut warnings)), settings.borrow().config.clone());
        let Some(url) = config.console.as_ref().and_then(|console| console.webhook.as_ref()) else {
            continue;
        };
        if let Err(error) = async { Webhook::new(url)?.post(text).await }.await {
            tracing::warn!(cause = format!("{error:#}"), "the webhook was not told of a budget's warning");
        }
        sleep(PAUSE).await;
    }
}

/// A user's name is a peer's text, so only the audit record has it.
fn message(warnings: &[BudgetWarning]) -> String {
    let line = |warning: &BudgetWarning| {
        let share = match &warning.share {
            share if share.user.is_some() => " for one user".into(),
            share if share.is_everything() => String::new(),
            share => format!(" for {share}"),
        };
        format!("Warning{share}: {warning}. See `sluice audit --id {:.8}`.", warning.id)
    };
    let rest = warnings.len().checked_sub(MAX_LINES).filter(|rest| *rest > 0);
    let lines = warnings.iter().take(MAX_LINES).map(line);
    lines
        .chain(rest.map(|rest| format!("There are {rest} more in `sluice audit`.")))
        .collect::<Vec<_>>()
        .join("\n")
}
