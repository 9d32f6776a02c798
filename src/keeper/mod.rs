//! The keeper: the stop switch, model choice, policy, budgets and the audit record.
//!
//! Every change is an event in one log, and all state (`books`) follows from that log. A `clerk`
//! decides a batch of orders against its books, and appends their events only if the log has not
//! grown meanwhile. So any number of keepers may share a store and no budget is overspent, each
//! admission proves that its view was current, and ledger, rows and totals cannot drift apart.

mod admit;
mod audit;
mod books;
mod budgets;
mod checkpoint;
mod choice;
mod clerk;
mod decide;
mod desk;
mod fairness;
mod log;
mod policy;
mod recent;
mod usage;

use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tower::service_fn;
use tower::util::BoxCloneSyncService;

pub use policy::{Policy, SCHEMA as POLICY_SCHEMA};

use self::clerk::Clerk;
use self::desk::Desk;
use crate::config::Config;
use crate::protocol::Keeper;
use crate::store::Store;
use crate::telemetry::KeeperMetrics;

const QUEUE: usize = 32_768;

/// The settings that the keeper enforces.
pub struct Terms {
    pub config: Arc<Config>,
    pub policy: Option<Policy>,
}

impl Terms {
    /// Reads and checks the policy file, if there is one.
    pub fn new(config: Arc<Config>) -> anyhow::Result<Self> {
        Ok(Self { policy: config.policy_file.as_deref().map(Policy::load).transpose()?, config })
    }
}

/// Runs until every `Keeper` is dropped. While `in_charge`, it also closes orphans and trims the log.
pub fn start(
    store: Arc<dyn Store>,
    terms: watch::Receiver<Arc<Terms>>,
    in_charge: watch::Receiver<bool>,
    metrics: KeeperMetrics,
) -> Keeper {
    let (tasks, queue) = mpsc::channel(QUEUE);
    let desk = Arc::new(Desk::new(tasks, store.clone()));
    let keeper = Keeper(BoxCloneSyncService::new(service_fn(move |order| desk.clone().serve(order))));
    let keeper = metrics.watch(fairness::shared(keeper));
    tokio::spawn(Clerk::new(store, terms, in_charge, metrics).run(queue));
    keeper
}
