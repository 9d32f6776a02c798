//! How a process ends.

use std::io::IsTerminal;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Leaves time to clean up within the 30 s that Kubernetes gives a pod.
const DRAIN: Duration = Duration::from_secs(20);
/// After that, for rows that are not stored yet.
pub(super) const LAST_ROWS: Duration = Duration::from_secs(3);

/// The first signal stops intake, and lets open work finish. A second one does not wait for it.
#[derive(Clone, Default)]
pub struct Shutdown {
    pub begun: CancellationToken,
    forced: CancellationToken,
}

impl Shutdown {
    pub fn on_signals() -> std::io::Result<Self> {
        let shutdown = Self::default();
        let stages = [shutdown.begun.clone(), shutdown.forced.clone()];
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        // Or children would outlive a closed terminal. Under `nohup` it must stay ignored.
        let mut hang_up =
            std::io::stderr().is_terminal().then(|| signal(SignalKind::hangup())).transpose()?;
        tokio::spawn(async move {
            for stage in stages {
                let hung_up = OptionFuture::from(hang_up.as_mut().map(Signal::recv));
                tokio::select! {
                    _ = terminate.recv() => stage.cancel(),
                    _ = interrupt.recv() => stage.cancel(),
                    Some(_) = hung_up => stage.cancel(),
                }
            }
        });
        Ok(shutdown)
    }

    pub(super) async fn drain(&self, work: impl Future) {
        if !matches!(tokio::time::timeout(DRAIN, self.forced.run_until_cancelled(work)).await, Ok(Some(_))) {
            tracing::warn!("stopping with work still open");
        }
    }
}
