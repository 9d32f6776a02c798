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
mod log;
mod policy;
mod recent;
mod usage;

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tower::service_fn;
use tower::util::BoxCloneSyncService;

pub use policy::{Policy, SCHEMA as POLICY_SCHEMA};

use self::clerk::{Clerk, Task};
use crate::config::Config;
use crate::sampling::{AdminOrder, Keeper, KeeperFault, Order, Told};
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
    tokio::spawn(Clerk::new(store.clone(), terms, in_charge, metrics).run(queue));
    Keeper(BoxCloneSyncService::new(service_fn(move |order| serve(order, tasks.clone(), store.clone()))))
}

/// Reports take only a glance at the books, and do their reading here, so they hold up no admission.
async fn serve(order: Order, tasks: mpsc::Sender<Task>, store: Arc<dyn Store>) -> Result<Told, KeeperFault> {
    let unreadable = |error: anyhow::Error| KeeperFault::Store(format!("{error:#}"));
    match order {
        Order::Admin(AdminOrder::Audit(query)) => {
            let glance = ask(&tasks, Task::Glance).await?;
            audit::page(&*store, &query, glance.drift).await.map(Told::Audit).map_err(unreadable)
        }
        Order::Admin(AdminOrder::Usage(query)) => {
            let glance = ask(&tasks, Task::Glance).await?;
            usage::report(&*store, &query, &glance.usage, glance.applied)
                .await
                .map(Told::Usage)
                .map_err(unreadable)
        }
        order => ask(&tasks, |reply| Task::Order(order, reply)).await,
    }
}

async fn ask<T>(
    tasks: &mpsc::Sender<Task>,
    task: impl FnOnce(oneshot::Sender<Result<T, KeeperFault>>) -> Task,
) -> Result<T, KeeperFault> {
    let (reply, replied) = oneshot::channel();
    tasks.try_send(task(reply)).map_err(|_| KeeperFault::Overloaded)?;
    replied.await.map_err(|_| KeeperFault::Silent)?
}
