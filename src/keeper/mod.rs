//! The keeper: the stop switch, model choice, policy, budgets and the audit record.
//!
//! Every change is an event in one log, and the whole `state` follows from that log. The `committer`
//! decides a batch of requests against its state, and appends their events only if the log has not
//! grown meanwhile. So any number of keepers may share a store and no budget is overspent, each
//! admission proves that its view was current, and ledger, rows and totals cannot drift apart.

mod admit;
mod announce;
mod audit;
pub mod backup;
mod budgets;
mod changes;
mod checkpoint;
mod choice;
mod clock;
mod committer;
mod contention;
mod decide;
mod fairness;
mod files;
mod flat_rates;
mod format;
mod identity;
mod known;
mod ledger;
mod log;
mod marks;
mod policy;
mod recent;
mod recovery;
mod reservations;
mod scan;
mod service;
mod settings;
mod simulation;
mod space;
mod state;
mod transaction;
mod upkeep;
mod uptime;
mod usage;
mod warnings;
mod witness;
mod writer;

use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tower::service_fn;
use tower::util::BoxCloneSyncService;

pub use policy::{Policy, SCHEMA as POLICY_SCHEMA};
pub use scan::scan;
pub use settings::KeeperSettings;
pub use simulation::Simulation;

use self::announce::Announcer;
use self::committer::Committer;
use self::marks::Signer;
use self::service::KeeperService;
use self::space::Space;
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
    let ((commands, queue), space) = (mpsc::channel(QUEUE), Space::default());
    let service = Arc::new(KeeperService::new(commands, store.clone(), space.clone()));
    let keeper = Keeper(BoxCloneSyncService::new(service_fn(move |request| service.clone().serve(request))));
    let keeper = metrics.watch(fairness::shared(keeper));
    let watch_space = space.clone().watch(store.clone(), is_leader.clone(), metrics.clone());
    let (signer, announcer) = (Signer::new(&settings.borrow().config), Announcer::new(settings.clone()));
    let committer = Committer::new(store, space, signer, announcer, metrics.clone());
    let write = LogWriter::new(committer, settings, is_leader, metrics).run(queue);
    tokio::spawn(async {
        tokio::select! {
            () = write => {}
            never = watch_space => never,
        }
    });
    keeper
}
