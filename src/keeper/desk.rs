//! Takes orders, and does here whatever needs long reading, so that it holds up no admission.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, oneshot};

use super::books::Books;
use super::clerk::Task;
use super::{audit, log, recent, usage};
use crate::protocol::{AdminOrder, AgentOrder, Closing, KeeperFault, Order, Told};
use crate::store::Store;

pub(super) struct Desk {
    tasks: mpsc::Sender<Task>,
    store: Arc<dyn Store>,
    /// One search at a time, so that a sidecar's retries wait for the first and then need none.
    searching: Mutex<()>,
}

impl Desk {
    pub(super) fn new(tasks: mpsc::Sender<Task>, store: Arc<dyn Store>) -> Self {
        Self { tasks, store, searching: Mutex::new(()) }
    }

    pub(super) async fn serve(self: Arc<Self>, order: Order) -> Result<Told, KeeperFault> {
        match &order {
            Order::Admin(AdminOrder::Audit(query)) => {
                let drift = self.visit(|books| books.drift).await?;
                return audit::page(&*self.store, query, drift).await.map(Told::Audit).map_err(unreadable);
            }
            Order::Admin(AdminOrder::Usage(query)) => {
                let (usage, applied) = self.visit(|books| (books.usage.clone(), books.applied)).await?;
                return usage::report(&*self.store, query, &usage, applied)
                    .await
                    .map(Told::Usage)
                    .map_err(unreadable);
            }
            Order::Agent { order: AgentOrder::Close(closings), .. }
                if closings.iter().any(|closing| closing.again) =>
            {
                self.recall(closings).await?;
            }
            _ => {}
        }
        self.ask(|reply| Task::Order(order, reply)).await
    }

    /// Reminds the books of any of these rows that were stored longer ago than they remember.
    async fn recall(&self, closings: &[Closing]) -> Result<(), KeeperFault> {
        let doubtful: Vec<_> = closings
            .iter()
            .filter(|closing| closing.again)
            .map(|closing| (closing.row.id.clone(), closing.row.time))
            .collect();
        let unknown = move |books: &mut Books| {
            let is_unknown = |(id, _): &&(String, _)| {
                books.recent.forgotten > 0 && !books.open.contains_key(id) && !books.has(id)
            };
            let (ids, times): (HashSet<_>, Vec<_>) = doubtful.iter().filter(is_unknown).cloned().unzip();
            Some((ids, books.drift.earliest_storing(times.into_iter().min()?), books.recent.forgotten + 1))
        };
        if self.visit(unknown.clone()).await?.is_none() {
            return Ok(());
        }
        let _alone = self.searching.lock().await;
        let Some((ids, earliest, end)) = self.visit(unknown).await? else { return Ok(()) };
        let search = async {
            let start = log::position(&*self.store, self.store.bounds().await?.start..end, earliest).await?;
            recent::search(&*self.store, &ids, start..end).await
        };
        let found = search.await.map_err(unreadable)?;
        self.visit(move |books| found.iter().for_each(|(id, entry)| books.recent.note(id, *entry))).await
    }

    async fn visit<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Books) -> T + Send + 'static,
    ) -> Result<T, KeeperFault> {
        self.ask(|reply| Task::Visit(Box::new(|books| drop(reply.send(books.map(look)))))).await
    }

    async fn ask<T>(
        &self,
        task: impl FnOnce(oneshot::Sender<Result<T, KeeperFault>>) -> Task,
    ) -> Result<T, KeeperFault> {
        let (reply, replied) = oneshot::channel();
        self.tasks.try_send(task(reply)).map_err(|_| KeeperFault::Overloaded)?;
        replied.await.map_err(|_| KeeperFault::Silent)?
    }
}

fn unreadable(error: anyhow::Error) -> KeeperFault {
    KeeperFault::Store(format!("{error:#}"))
}
