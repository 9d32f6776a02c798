//! The one task that holds the books. Orders that arrive during a write share the next one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::books::Books;
use super::checkpoint::{self, Checkpoints};
use super::decide::Sitting;
use super::log::{self, Draft, STRIDE};
use super::{Terms, budgets};
use crate::sampling::{AdminOrder, AgentOrder, KeeperFault, Order, Told};
use crate::store::Store;
use crate::telemetry::KeeperMetrics;

const MAX_BATCH: usize = 512;
const MAX_CONFLICTS: usize = 8;
const ROUNDS: Duration = Duration::from_secs(1);

pub(super) enum Task {
    Order(Order, oneshot::Sender<Result<Told, KeeperFault>>),
    /// Quick work on the books, once they are current.
    Visit(Visit),
}

type Visit = Box<dyn FnOnce(Result<&mut Books, KeeperFault>) + Send>;

pub(super) struct Clerk {
    store: Arc<dyn Store>,
    description: String,
    terms: watch::Receiver<Arc<Terms>>,
    in_charge: watch::Receiver<bool>,
    metrics: KeeperMetrics,
    /// Dropped whenever they may hold an event that was not stored, and then read again.
    books: Option<Books>,
    checkpoints: Checkpoints,
    last_fault: Option<String>,
}

impl Clerk {
    pub(super) fn new(
        store: Arc<dyn Store>,
        terms: watch::Receiver<Arc<Terms>>,
        in_charge: watch::Receiver<bool>,
        metrics: KeeperMetrics,
    ) -> Self {
        Self {
            description: store.describe(),
            store,
            terms,
            in_charge,
            metrics,
            books: None,
            checkpoints: Checkpoints::default(),
            last_fault: None,
        }
    }

    pub(super) async fn run(mut self, mut queue: mpsc::Receiver<Task>) {
        let mut rounds = interval_at(Instant::now() + ROUNDS, ROUNDS);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut arrived, mut batch) = (Vec::new(), VecDeque::new());
        loop {
            let on_rounds = tokio::select! {
                count = queue.recv_many(&mut arrived, MAX_BATCH) => if count == 0 { return } else { false },
                _ = rounds.tick() => true,
            };
            batch.extend(arrived.drain(..));
            let tidies = on_rounds && *self.in_charge.borrow();
            if tidies || !batch.is_empty() {
                self.serve(&mut batch, tidies).await;
            }
            while !batch.is_empty() {
                self.serve(&mut batch, false).await;
            }
            if on_rounds {
                let books = self.books.as_ref().filter(|_| tidies);
                let uses = books
                    .map(|books| budgets::uses(&self.terms.borrow().config.budgets, books, Timestamp::now()));
                self.metrics
                    .show(&uses.unwrap_or_default(), books.map_or(0, |books| books.controls.stops.len()));
            }
        }
    }

    /// Answers as many tasks from the front of `batch` as fit in one entry, or all if the store fails.
    async fn serve(&mut self, batch: &mut VecDeque<Task>, tidies: bool) {
        let orders: Vec<_> = batch
            .iter()
            .map(|task| if let Task::Order(order, _) = task { Some(order) } else { None })
            .collect();
        let answers = match self.commit(&orders, tidies).await {
            Ok(answers) => {
                self.last_fault
                    .take()
                    .inspect(|_| tracing::info!(store = self.description, "the store works again"));
                answers
            }
            Err(error) => {
                let (_, cause) = (self.store.pass().await, format!("{error:#}"));
                if self.last_fault.replace(cause.clone()).as_ref() != Some(&cause) {
                    tracing::error!(cause, "the keeper cannot use its store, so sampling is refused");
                }
                orders.iter().map(|_| Err(KeeperFault::Store(cause.clone()))).collect()
            }
        };
        for (task, answer) in batch.drain(..answers.len()).zip(answers) {
            match task {
                Task::Order(_, reply) => drop(reply.send(answer)),
                Task::Visit(visit) => visit(answer.and(self.books.as_mut().ok_or(KeeperFault::Silent))),
            }
        }
    }

    async fn commit(
        &mut self,
        orders: &[Option<&Order>],
        tidies: bool,
    ) -> Result<Vec<Result<Told, KeeperFault>>> {
        let (store, terms) = (self.store.clone(), self.terms.borrow().clone());
        for _ in 0..MAX_CONFLICTS {
            let mut books = match self.books.take() {
                Some(books) => books,
                None => self.read_books().await?,
            };
            let tidies = tidies && self.checkpoints.has_chores(&books, &terms.config.retention);
            let writes = tidies || orders.iter().flatten().any(|order| may_write(order));
            let next = if writes { store.take_turn().await? } else { Some(store.bounds().await?.end) };
            if let Some(next) = next
                && !catch_up(&*store, &mut books, next).await?
            {
                store.pass().await?;
                continue;
            }

            let mut sitting = Sitting {
                terms: &terms,
                books: &mut books,
                store: &self.description,
                draft: Draft::new(Timestamp::now()),
            };
            let mut answers = Vec::new();
            for order in orders {
                answers.push(order.map_or(Ok(Told::Stored), |order| sitting.decide(order)));
                if sitting.draft.is_full() {
                    break;
                }
            }
            if tidies {
                sitting.close_orphans();
                self.checkpoints.mark(&mut sitting);
            }
            let draft = sitting.draft;
            if draft.is_empty() {
                // With nothing to write, nothing has shown yet that the books were current.
                let end = if let Some(next) = next { next } else { store.bounds().await?.end };
                let was_current = end == books.applied + 1;
                if writes {
                    store.pass().await?;
                }
                self.books = catch_up(&*store, &mut books, end).await?.then_some(books);
                if was_current {
                    return Ok(answers);
                }
            } else if self.metrics.write(store.append(books.applied + 1, draft.finish())).await? {
                books.applied += 1;
                self.checkpoints.save_if_marked(&store, &mut books, terms.config.retention)?;
                self.books = Some(books);
                return Ok(answers);
            }
        }
        bail!("other keepers keep writing first, or the log has lost entries that no checkpoint covers")
    }

    async fn read_books(&self) -> Result<Books> {
        self.store.open().await?;
        let mut books = checkpoint::load(&*self.store).await?;
        // If this fails, so does the next catching up, which then starts over.
        catch_up(&*self.store, &mut books, self.store.bounds().await?.end).await?;
        Ok(books)
    }
}

fn may_write(order: &Order) -> bool {
    match order {
        Order::Agent { order: AgentOrder::Admit(admission), .. } => admission.attempt > 0,
        Order::Agent { order: AgentOrder::Close(_), .. } | Order::Admin(AdminOrder::Change(_)) => true,
        _ => false,
    }
}

/// Applies the entries up to `next`. Says whether the log still had them all.
async fn catch_up(store: &dyn Store, books: &mut Books, next: u64) -> Result<bool> {
    while books.applied + 1 < next {
        let wanted = books.applied + 1..next.min(books.applied + 1 + STRIDE);
        let entries = log::read(store, wanted.clone()).await?;
        if entries.len() as u64 != wanted.end - wanted.start {
            return Ok(false);
        }
        for (number, entry) in entries {
            entry.events.into_iter().for_each(|event| books.apply(event, entry.time));
            books.applied = number;
        }
    }
    Ok(books.applied + 1 == next)
}
