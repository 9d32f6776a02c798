//! The keeper of a process that has no broker.

use std::sync::Arc;

use tokio::sync::watch;

use crate::keeper::{self, KeeperSettings};
use crate::protocol::Keeper;
use crate::store::Sqlite;
use crate::telemetry::Metrics;

/// Each process that shares the SQLite file has a keeper of its own.
pub(super) fn start(
    settings: watch::Receiver<Arc<KeeperSettings>>,
    is_leader: bool,
    metrics: &Metrics,
) -> anyhow::Result<Keeper> {
    let store = Sqlite::in_folder(&settings.borrow().config.state_dir()?);
    Ok(keeper::start(Arc::new(store), settings, watch::channel(is_leader).1, metrics.keeper()?))
}
