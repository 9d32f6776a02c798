//! Takes requests, and does here whatever needs long reading, so that it holds up no admission.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::space::Space;
use super::state::State;
use super::writer::Command;
use super::{audit, backup, log, recent, usage};
use crate::domain::Scope;
use crate::limits::KeyedSemaphore;
use crate::protocol::{AdminRequest, Closing, KeeperFault, KeeperRequest, KeeperResponse, Status};
use crate::store::Store;

pub(super) struct KeeperService {
    commands: mpsc::Sender<Command>,
    store: Arc<dyn Store>,
    space: Space,
    /// One search at a time for each agent's sidecars, whose retries then need none, and for the pipeline.
    searching: KeyedSemaphore<Option<Scope>>,
}

impl KeeperService {
    pub(super) fn new(commands: mpsc::Sender<Command>, store: Arc<dyn Store>, space: Space) -> Self {
        Self { commands, store, space, searching: KeyedSemaphore::new(1) }
    }

    pub(super) async fn serve(
        self: Arc<Self>,
        request: KeeperRequest,
    ) -> Result<KeeperResponse, KeeperFault> {
        match &request {
            KeeperRequest::Admin(AdminRequest::Audit(query)) => {
                let (drift, id) = self.with_state(|state| (state.drift, state.identity.id.clone())).await?;
                return audit::page(&*self.store, query, drift, id)
                    .await
                    .map(KeeperResponse::Audit)
                    .map_err(unreadable);
            }
            KeeperRequest::Admin(AdminRequest::Usage(query)) => {
                let (usage, applied) = self.with_state(|state| (state.usage.clone(), state.applied)).await?;
                return usage::report(&*self.store, query, &usage, applied)
                    .await
                    .map(KeeperResponse::Usage)
                    .map_err(unreadable);
            }
            KeeperRequest::Admin(AdminRequest::Status) => {
                self.await_first_check().await?;
                return match self.send(|reply| Command::Request(request, reply)).await? {
                    KeeperResponse::Status(status) => {
                        Ok(KeeperResponse::Status(Status { size: self.space.size(), ..status }))
                    }
                    other => Ok(other),
                };
            }
            KeeperRequest::Admin(AdminRequest::Change(_)) => self.await_first_check().await?,
            KeeperRequest::Admin(AdminRequest::ReadLog(range)) => {
                return backup::log_part(&*self.store, range.clone())
                    .await
                    .map(KeeperResponse::Log)
                    .map_err(unreadable);
            }
            KeeperRequest::Admin(AdminRequest::ReadDocument { name, offset }) => {
                return backup::document_part(&*self.store, name, *offset)
                    .await
                    .map(KeeperResponse::Document)
                    .map_err(unreadable);
            }
            KeeperRequest::Close(closings) if closings.iter().any(|closing| closing.again) => {
                self.reload_ids(closings).await?;
            }
            _ => {}
        }
        self.send(|reply| Command::Request(request, reply)).await
    }

    /// So that an operator is told if the store is full. It is looked at once it is open.
    async fn await_first_check(&self) -> Result<(), KeeperFault> {
        if !self.space.is_checked() {
            self.with_state(|_| ()).await?;
            self.space.checked().await;
        }
        Ok(())
    }

    /// Adds to the recent ids any of these rows that were stored before those.
    async fn reload_ids(&self, closings: &[Closing]) -> Result<(), KeeperFault> {
        let repeated: Vec<_> = closings
            .iter()
            .filter(|closing| closing.again)
            .map(|closing| (closing.row.id.clone(), closing.row.time))
            .collect();
        let unknown = move |state: &mut State| {
            let is_unknown = |(id, _): &&(String, _)| {
                state.recent.forgotten > 0 && !state.open.contains_key(id) && !state.has(id)
            };
            let (ids, times): (HashSet<_>, Vec<_>) = repeated.iter().filter(is_unknown).cloned().unzip();
            Some((ids, state.drift.earliest_storing(times.into_iter().min()?), state.recent.forgotten + 1))
        };
        if self.with_state(unknown.clone()).await?.is_none() {
            return Ok(());
        }
        let reported =
            closings.first().filter(|closing| closing.holder.is_none()).map(|closing| &closing.row.who);
        let _turn =
            self.searching.acquire(reported.map(|who| Scope::of_agent(&who.namespace, &who.agent)), 1).await;
        let Some((ids, earliest, end)) = self.with_state(unknown).await? else { return Ok(()) };
        let search = async {
            let start = log::position(&*self.store, self.store.bounds().await?.start..end, earliest).await?;
            recent::search(&*self.store, &ids, start..end).await
        };
        let found = search.await.map_err(unreadable)?;
        self.with_state(move |state| found.iter().for_each(|(id, entry)| state.recent.note(id, *entry))).await
    }

    async fn with_state<T: Send + 'static>(
        &self,
        access: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> Result<T, KeeperFault> {
        self.send(|reply| Command::WithState(Box::new(|state| drop(reply.send(state.map(access)))))).await
    }

    async fn send<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<Result<T, KeeperFault>>) -> Command,
    ) -> Result<T, KeeperFault> {
        let (reply, replied) = oneshot::channel();
        self.commands.try_send(command(reply)).map_err(|_| KeeperFault::Overloaded)?;
        replied.await.map_err(|_| KeeperFault::Silent)?
    }
}

fn unreadable(error: anyhow::Error) -> KeeperFault {
    KeeperFault::Store(format!("{error:#}"))
}
