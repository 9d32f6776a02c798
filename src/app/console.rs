//! The console, inside a proxy or as a role of `sluice serve`.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Client;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::bind;
use super::operator::with_retries;
use crate::broker::{self, JobMemory};
use crate::config::{CONSOLE_APPROVER, Config, Live, Nats};
use crate::console::{Console, SharedConsole};
use crate::limits::Account;
use crate::protocol::subjects::ClientRole;
use crate::protocol::{Decision, Workers};
use crate::telemetry::Metrics;

const LISTEN_KEY: &str = "console.listen";
const PORT_RETRY: Duration = Duration::from_millis(500);

/// `reviews` is a worker's connection. The keeper's replies come by another, since every
/// worker can read a worker's inbox.
pub(super) async fn serve(
    live: &Live,
    nats: &Nats,
    metrics: &Metrics,
    reviews: Client,
    memory: JobMemory,
    stop: CancellationToken,
    tasks: &TaskTracker,
) -> anyhow::Result<Option<Arc<Console>>> {
    let keeper = with_retries(broker::keeper(
        broker::connect(nats, &ClientRole::Operator, None).await?,
        ClientRole::Operator,
    ));
    let Some(console) = Console::new(live, keeper)? else { return Ok(None) };
    console.open(bind(LISTEN_KEY, console.listen)?, stop.clone(), tasks.clone())?;
    broker::serve_reviews(reviews, metrics.worker(CONSOLE_APPROVER, console.inbox()), memory, stop).await?;
    Ok(Some(console))
}

/// Proxies that share a file share a console: whichever holds the port shows the reviews of all.
/// It serves until the process ends, so that people can still decide while the proxy drains.
pub(super) fn embed(
    console: &Arc<Console>,
    config: &Config,
    metrics: &Metrics,
    memory: Account,
) -> anyhow::Result<Workers<Decision>> {
    let inbox = metrics.worker(CONSOLE_APPROVER, console.inbox());
    let shared = SharedConsole::new(&config.state_dir()?, console.listen, inbox, memory);
    let (approver, console) = (shared.approver(), console.clone());
    let address = console.listen;
    let open = move || {
        console.open(bind(LISTEN_KEY, address)?, CancellationToken::new(), TaskTracker::new())?;
        let console = console.clone();
        shared.host(move || console.link());
        anyhow::Ok(())
    };
    if let Err(error) = open() {
        tracing::warn!(
            cause = format!("{error:#}"),
            "until the console's port is free, reviews go to the proxy that holds it, or are refused"
        );
        tokio::spawn(async move {
            while open().is_err() {
                sleep(PORT_RETRY).await;
            }
        });
    }
    Ok(approver)
}
