//! Which keeper leads, as a sidecar last heard.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Client;
use futures::{FutureExt, StreamExt};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use crate::broker::keeper::{SidecarRequest, ask_as_sidecar, control_changes};
use crate::domain::Name;
use crate::protocol::subjects::ClientRole;
use crate::protocol::{KeeperFault, KeeperResponse};

/// Between two questions, however many requests have doubts.
const PAUSE: Duration = Duration::from_millis(20);
/// While none is known. A keeper that takes the lead announces it, so this only covers a message that was missed.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Leader {
    pub(super) known: watch::Receiver<Result<Name, KeeperFault>>,
    doubted: Arc<Notify>,
}

impl Leader {
    pub(super) async fn follow(client: Client, role: ClientRole) -> anyhow::Result<Self> {
        let ((found, known), mut changes) =
            (watch::channel(Err(KeeperFault::BrokerDown)), control_changes(&client).await?);
        let leader = Self { known, doubted: Arc::default() };
        let doubted = leader.doubted.clone();
        tokio::spawn(async move {
            while !found.is_closed() {
                let latest = match ask_as_sidecar(&client, &role, &SidecarRequest::Leader).await {
                    Ok(KeeperResponse::Leader(id)) => Ok(id),
                    other => Err(other.err().unwrap_or(KeeperFault::Silent)),
                };
                let is_known = latest.is_ok();
                found.send_if_modified(|known| std::mem::replace(known, latest.clone()) != latest);
                sleep(PAUSE).await;
                tokio::select! {
                    () = doubted.notified() => {}
                    _ = changes.next() => while let Some(Some(())) = changes.next().now_or_never() {},
                    () = sleep(RETRY), if !is_known => {}
                }
            }
        });
        Ok(leader)
    }

    pub(super) fn ask_again(&self) {
        self.doubted.notify_one();
    }
}
