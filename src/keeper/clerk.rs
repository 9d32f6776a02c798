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
use super::recent::Memory;
use super::{Terms, budgets};
use crate::protocol::{AdminOrder, AgentOrder, KeeperFault, Order, Told};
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

type Answers = Vec<Result<Told, KeeperFault>>;

enum Sat {
    Answered(Answers),
    /// The books were not current, and now are.
    Behind,
    /// The books may hold an event that was not stored, or cannot be brought up to date.
    Spoiled,
}

pub(super) struct Clerk {
    store: Arc<dyn Store>,
    description: String,
    terms: watch::Receiver<Arc<Terms>>,
    in_charge: watch::Receiver<bool>,
    metrics: KeeperMetrics,
    /// Dropped whenever they may hold an event that was not stored, and then read again.
    books: Option<Books>,
    /// What is kept of books that were dropped.
    memory: Option<Memory>,
    /// The log's last entry when a batch was last answered. Orders may have been waiting ever since.
    answered_at: Option<u64>,
    /// Whether it has been away for longer than it can remember, as after a freeze.
    has_lost_track: bool,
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
            memory: None,
            answered_at: None,
            has_lost_track: false,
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
            // The first order of a burst wakes this task at once, and would get a write to itself.
            tokio::task::yield_now().await;
            let rest = std::iter::from_fn(|| queue.try_recv().ok());
            batch.extend(arrived.drain(..).chain(rest).take(MAX_BATCH));
            let tidies = on_rounds && *self.in_charge.borrow();
            if tidies || !batch.is_empty() {
                self.serve(&mut batch, tidies).await;
            }
            while !batch.is_empty() && !self.has_lost_track {
                self.serve(&mut batch, false).await;
            }
            if std::mem::take(&mut self.has_lost_track) {
                // Whoever still wants an answer asks again, and says so where that matters.
                batch.clear();
                while queue.try_recv().is_ok() {}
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

    /// Answers none if the clerk has lost track.
    async fn commit(&mut self, orders: &[Option<&Order>], tidies: bool) -> Result<Answers> {
        for _ in 0..MAX_CONFLICTS {
            let (mut books, unread_until) = match self.books.take() {
                Some(books) => (books, None),
                None => self.read_checkpoint().await.map(|(books, end)| (books, Some(end)))?,
            };
            match self.sit(&mut books, unread_until, orders, tidies).await {
                Ok(Sat::Answered(answers)) => {
                    self.answered_at = Some(books.applied);
                    self.books = Some(books);
                    return Ok(answers);
                }
                Ok(Sat::Behind) => self.books = Some(books),
                spoiled => {
                    self.memory = Some(books.recent.up_to(books.applied));
                    spoiled?;
                }
            }
        }
        bail!("other keepers keep writing first, or the log has lost entries that no checkpoint covers")
    }

    /// One attempt to decide the orders and store what follows from them.
    async fn sit(
        &mut self,
        books: &mut Books,
        unread_until: Option<u64>,
        orders: &[Option<&Order>],
        tidies: bool,
    ) -> Result<Sat> {
        let (store, terms) = (self.store.clone(), self.terms.borrow().clone());
        if let Some(end) = unread_until {
            // If entries are missing, the next catching up finds that too, and then starts over.
            catch_up(&*store, books, end).await?;
        }
        let tidies = tidies && self.checkpoints.has_chores(books, &terms.config.retention);
        let writes = tidies || orders.iter().flatten().any(|order| may_write(order));
        let next = if writes { store.take_turn().await? } else { Some(store.bounds().await?.end) };
        if let Some(next) = next
            && !catch_up(&*store, books, next).await?
        {
            return store.pass().await.map(|()| Sat::Spoiled);
        }
        // Another keeper may have carried out a repeat of a waiting order, in entries that are forgotten.
        if self.answered_at.is_some_and(|entry| books.recent.forgotten > entry) {
            self.has_lost_track = true;
            return store.pass().await.map(|()| Sat::Answered(Vec::new()));
        }

        let mut sitting =
            Sitting { terms: &terms, books, store: &self.description, draft: Draft::new(Timestamp::now()) };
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
            if writes {
                store.pass().await?;
            }
            if end == books.applied + 1 {
                return Ok(Sat::Answered(answers));
            }
            return Ok(if catch_up(&*store, books, end).await? { Sat::Behind } else { Sat::Spoiled });
        }
        if !self.metrics.write(store.append(books.applied + 1, draft.finish())).await? {
            return Ok(Sat::Spoiled);
        }
        books.applied += 1;
        self.checkpoints.save_if_marked(&store, books, terms.config.retention)?;
        Ok(Sat::Answered(answers))
    }

    /// With the end of the log.
    async fn read_checkpoint(&mut self) -> Result<(Books, u64)> {
        self.store.open().await?;
        let (mut books, end) = (checkpoint::load(&*self.store).await?, self.store.bounds().await?.end);
        // It must leave no gap before the checkpoint, nor be of a log that has since been replaced.
        if let Some(memory) =
            self.memory.take().filter(|memory| (books.applied..end).contains(&memory.through))
        {
            books.recent = memory.recent;
        }
        Ok((books, end))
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
