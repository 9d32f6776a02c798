//! This sidecar's view of the stops, overrides and grants that concern its agent.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::domain::{Controls, Mode, Name, Refusal, Who};
use crate::protocol::{Keeper, KeeperFault};

const RETRY: Duration = Duration::from_millis(500);

/// `None` until the keeper has first been asked. The view may lag, since `admit` checks them again.
#[derive(Clone)]
pub struct ControlsView(watch::Receiver<Option<Arc<Controls>>>);

impl ControlsView {
    /// Asks the keeper on each of `changes`, and every `period` in case one was missed.
    pub fn follow(
        keeper: Keeper,
        namespace: Name,
        agent: Name,
        mut changes: BoxStream<'static, ()>,
        period: Duration,
    ) -> Self {
        let (view, receiver) = watch::channel(None);
        tokio::spawn(async move {
            while !view.is_closed() {
                let fetched = keeper.controls(namespace.clone(), agent.clone()).await;
                if fetched == Err(KeeperFault::BrokerDown) {
                    // Asking costs nothing then, and they are fetched as soon as it connects.
                    sleep(if view.borrow().is_some() { RETRY } else { RETRY / 50 }).await;
                    continue;
                }
                let fetched = fetched.ok().map(Arc::new);
                let pause = if fetched.is_some() { period } else { period.min(RETRY) };
                view.send_if_modified(|known| {
                    let latest = Some(fetched.or_else(|| known.clone()).unwrap_or_default());
                    std::mem::replace(known, latest) != *known
                });
                let _ = timeout(pause, changes.next()).await;
                while let Some(Some(())) = changes.next().now_or_never() {}
            }
        });
        Self(receiver)
    }

    pub async fn first_asked(&self) {
        let _ = self.0.clone().wait_for(Option::is_some).await;
    }

    pub(super) fn mode(&self, who: &Who) -> Option<Mode> {
        self.0.borrow().as_ref()?.mode(who, Timestamp::now)
    }

    pub(super) fn stop(&self, who: &Who) -> Option<Refusal> {
        self.0.borrow().as_ref()?.stop(who)
    }

    /// Returns true once the view passes `test`, or false if it is no longer kept up.
    pub(super) async fn wait_for(&self, test: impl Fn(&Controls) -> bool) -> bool {
        self.0.clone().wait_for(|view| view.as_deref().is_some_and(&test)).await.is_ok()
    }

    /// Returns once an operator stops these requests or turns them off.
    pub(super) async fn halted(&self, who: &Who) -> Refusal {
        let mut changes = self.0.clone();
        changes.mark_unchanged();
        while changes.changed().await.is_ok() {
            if let Some(refusal) =
                self.stop(who).or_else(|| (self.mode(who) == Some(Mode::Off)).then(Refusal::off))
            {
                return refusal;
            }
        }
        std::future::pending().await
    }
}
