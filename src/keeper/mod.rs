//! The keeper: the stop switch, model choice, policy, budgets and the audit record.
//!
//! Every change is an event in one log, and the whole `state` follows from that log. The `writer`
//! decides a batch of requests against its state, and appends their events only if the log has not
//! grown meanwhile. So any number of keepers may share a store and no budget is overspent, each
//! admission proves that its view was current, and ledger, rows and totals cannot drift apart.

mod admit;
mod audit;
mod budgets;
mod checkpoint;
mod choice;
mod fairness;
mod log;
mod policy;
mod recent;
mod service;
mod settings;
mod state;
mod transaction;
mod usage;
mod writer;

use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tower::service_fn;
use tower::util::BoxCloneSyncService;

pub use policy::{Policy, SCHEMA as POLICY_SCHEMA};
pub use settings::KeeperSettings;

use self::service::KeeperService;
use self::writer::LogWriter;
use crate::protocol::Keeper;
use crate::store::Store;
use crate::telemetry::KeeperMetrics;

const QUEUE: usize = 32_768;

/// Runs until every `Keeper` is dropped. While `is_leader` holds, it also closes orphans and trims the log.
pub fn start(
    store: Arc<dyn Store>,
    settings: watch::Receiver<Arc<KeeperSettings>>,
    is_leader: watch::Receiver<bool>,
    metrics: KeeperMetrics,
) -> Keeper {
    let (commands, queue) = mpsc::channel(QUEUE);
    let service = Arc::new(KeeperService::new(commands, store.clone()));
    let keeper = Keeper(BoxCloneSyncService::new(service_fn(move |request| service.clone().serve(request))));
    let keeper = metrics.watch(fairness::shared(keeper));
    tokio::spawn(LogWriter::new(store, settings, is_leader, metrics).run(queue));
    keeper
}
