//! A process's view of the stops, overrides and grants that concern it, and of the store that has them.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::domain::{Controls, Mode, Refusal, Row, Who};
use crate::protocol::{ControlsQuery, ControlsReport, Keeper, KeeperFault, StoreMark};

const RETRY: Duration = Duration::from_millis(500);
/// A smaller difference from the keeper's time may be only the delay of its report.
const SKEW: Duration = Duration::from_mins(1);

/// `None` until the keeper has first been asked. The view may lag, since `admit` checks them again.
#[derive(Clone)]
pub struct ControlsView(watch::Receiver<Option<Arc<View>>>);

#[derive(Clone)]
struct View {
    report: ControlsReport,
    fetched: Instant,
    is_store_lost: bool,
}

impl View {
    /// The keeper's time, since this machine's clock may be wrong.
    fn now(&self) -> Timestamp {
        self.report.time.checked_add(self.fetched.elapsed()).unwrap_or(self.report.time)
    }
}

impl ControlsView {
    /// Asks the keeper on each of `changes`, and every `period` in case one was missed.
    pub fn follow(
        keeper: Keeper,
        query: impl Fn() -> ControlsQuery + Send + 'static,
        mut changes: BoxStream<'static, ()>,
        period: Duration,
    ) -> Self {
        let (sender, receiver) = watch::channel(None::<Arc<View>>);
        tokio::spawn(async move {
            let mut view =
                View { report: ControlsReport::default(), fetched: Instant::now(), is_store_lost: false };
            while !sender.is_closed() {
                let mut pause = period.min(RETRY);
                match keeper.controls(ControlsQuery { seen: view.report.mark.clone(), ..query() }).await {
                    Ok(report) => {
                        if view.is_store_lost {
                            tracing::info!("the keeper's store has been restored or accepted");
                        }
                        (view, pause) =
                            (View { report, fetched: Instant::now(), is_store_lost: false }, period);
                    }
                    Err(KeeperFault::BrokerDown) => {
                        // Asking costs nothing then, and they are fetched as soon as it connects.
                        let has_view = sender.borrow().is_some();
                        // Start-up waits for the first view, and a broker nearby connects in a moment.
                        let soon = (view.fetched.elapsed() / 8).clamp(RETRY / 500, RETRY / 50);
                        sleep(if has_view { RETRY } else { soon }).await;
                        continue;
                    }
                    Err(fault @ KeeperFault::StoreLost) if !view.is_store_lost => {
                        tracing::error!(cause = %fault, "sampling is refused; `sluice status` says what to do");
                        view.is_store_lost = true;
                    }
                    Err(_) => {}
                }
                sender.send_if_modified(|known| {
                    let before = known.replace(view.clone().into());
                    before.is_none_or(|before| before.report.controls != view.report.controls)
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

    /// For rows: this machine's time, unless the keeper knows that to be wrong.
    pub(super) fn checked_time(&self) -> Timestamp {
        let (own, view) = (Timestamp::now(), self.0.borrow());
        let keepers =
            view.as_ref().filter(|view| view.report.time != Timestamp::default()).map(|view| view.now());
        keepers.filter(|time| time.duration_since(own).unsigned_abs() > SKEW).unwrap_or(own)
    }

    pub(super) fn store_mark(&self) -> Option<StoreMark> {
        self.0.borrow().as_ref()?.report.mark.clone()
    }

    pub(super) fn mode(&self, who: &Who) -> Option<Mode> {
        self.0.borrow().as_ref().and_then(|view| view.report.controls.mode(who, || view.now()))
    }

    /// Those of a store that is lost are left to `admit`, which names that cause.
    pub(super) fn stop(&self, who: &Who, users: &[&str]) -> Option<Refusal> {
        let view = self.0.borrow();
        view.as_ref()
            .filter(|view| !view.is_store_lost)
            .and_then(|view| view.report.controls.stop(who, users, || view.now()))
    }

    /// Whether the request may begin, in the mode that its row has.
    pub(super) fn check(&self, row: &Row) -> Result<(), Refusal> {
        match row.mode {
            Mode::Off if row.overridden => Err(Refusal::turned_off()),
            Mode::Off => Err(Refusal::off()),
            _ => self.stop(&row.who, &row.users()).map_or(Ok(()), Err),
        }
    }

    /// Returns true once the view passes `test`, or false if it is no longer kept up.
    pub(super) async fn wait_for(&self, test: impl Fn(&Controls, Timestamp) -> bool) -> bool {
        let passes = |view: &Option<Arc<View>>| {
            view.as_ref().is_some_and(|view| test(&view.report.controls, view.now()))
        };
        self.0.clone().wait_for(passes).await.is_ok()
    }

    /// Returns once an operator stops these requests or turns them off.
    pub(super) async fn halted(&self, who: &Who, users: &[&str]) -> Refusal {
        let mut changes = self.0.clone();
        changes.mark_unchanged();
        while changes.changed().await.is_ok() {
            if let Some(refusal) = self
                .stop(who, users)
                .or_else(|| (self.mode(who) == Some(Mode::Off)).then(Refusal::turned_off))
            {
                return refusal;
            }
        }
        std::future::pending().await
    }
}
