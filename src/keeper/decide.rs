//! Answers each request from the state, and emits what follows from it.

use super::budgets;
use super::known::MAX_SERVERS;
use super::marks::Signer;
use super::transaction::Transaction;
use super::upkeep::Upkeep;
use crate::domain::{Scope, Who};
use crate::protocol::{
    AdminRequest, Changed, ControlsQuery, ControlsReport, KeeperFault, KeeperRequest, KeeperResponse, Status,
    StoreMark,
};

const MAX_BUDGET_LINES: usize = 2000;
const FULL: &str = "the store is full, so sampling is refused. Give it more room, or lower `retention`, which trims it at once";

pub(super) struct Decider<'a> {
    pub(super) transaction: Transaction<'a>,
    pub(super) signer: &'a Signer,
    pub(super) upkeep: &'a mut Upkeep,
    pub(super) store: &'a str,
    /// Then only the controls may be written.
    pub(super) is_full: bool,
}

impl Decider<'_> {
    pub(super) fn decide(&mut self, request: &KeeperRequest) -> Result<KeeperResponse, KeeperFault> {
        match request {
            KeeperRequest::Admit(admission) => {
                let who = &admission.row.who;
                self.check_store(admission.seen.as_ref(), &Scope::of_agent(&who.namespace, &who.agent))?;
                self.check_room()?;
                Ok(KeeperResponse::Admitted(self.transaction.admit(admission)?, self.transaction.draft.time))
            }
            KeeperRequest::Close(closings) => {
                // They wait, since a store that has records takes no backup.
                self.check_store(None, &Scope::default())?;
                self.check_room()?;
                closings
                    .iter()
                    .try_for_each(|closing| self.transaction.close(closing))
                    .map(|()| KeeperResponse::Stored)
            }
            KeeperRequest::Controls(query) => self.controls(query).map(KeeperResponse::Controls),
            KeeperRequest::Admin(AdminRequest::Change(change)) => {
                self.transaction.change(change)?;
                let Transaction { state, settings, draft } = &self.transaction;
                Ok(KeeperResponse::Changed(Changed {
                    controls: state.controls.filtered(draft.time, |_| true),
                    unmatched: state.known.mismatch(&change.scope.without_user(), &settings.config),
                    last_used: state.known.last_used,
                    problem: self.problem(),
                }))
            }
            KeeperRequest::Admin(AdminRequest::Restore(part)) => {
                self.check_room()?;
                self.transaction.restore(part).map(KeeperResponse::Restored)
            }
            KeeperRequest::Admin(_) => Ok(KeeperResponse::Status(self.status())),
        }
    }

    fn controls(
        &mut self,
        ControlsQuery { scope, servers, seen }: &ControlsQuery,
    ) -> Result<ControlsReport, KeeperFault> {
        self.check_store(seen.as_ref(), scope)?;
        let (state, time) = (&*self.transaction.state, self.transaction.draft.time);
        if let Scope { namespace: Some(namespace), agent: Some(agent), .. } = scope {
            let who = |server: &_| Who {
                namespace: namespace.clone(),
                agent: agent.clone(),
                server: Clone::clone(server),
            };
            let is_due =
                |who: &Who| state.known.is_due(who, time) && self.transaction.settings.config.allows(who);
            servers.iter().take(MAX_SERVERS).map(who).filter(is_due).for_each(|who| self.upkeep.hear_of(who));
        }
        Ok(ControlsReport {
            controls: state.controls.filtered(time, |other| other.overlaps(scope)),
            time,
            mark: state.identity.id.as_ref().map(|id| self.signer.mark(id, state.applied)),
        })
    }

    fn status(&self) -> Status {
        let Transaction { state, settings, draft } = &self.transaction;
        let mut budgets = budgets::uses(&settings.config, &state.ledger, draft.time);
        budgets.truncate(MAX_BUDGET_LINES);
        Status {
            store: self.store.into(),
            problem: self.problem(),
            last_used: state.known.last_used,
            size: None,
            controls: state.controls.filtered(draft.time, |_| true),
            budgets,
            in_flight: state.open.len(),
        }
    }

    fn problem(&self) -> Option<String> {
        self.transaction.state.identity.problem().or_else(|| self.is_full.then(|| FULL.into()))
    }

    /// A mark that no keeper signed is only its agent's word, and so halts only that agent.
    fn check_store(&mut self, seen: Option<&StoreMark>, scope: &Scope) -> Result<(), KeeperFault> {
        let state = &*self.transaction.state;
        let lacked = seen.filter(|mark| state.identity.lacks(&mark.store, mark.entry, state.applied));
        let is_lacking = lacked.is_some_and(|mark| {
            let halted = if self.signer.has_signed(mark) { Scope::default() } else { scope.clone() };
            let witness =
                if scope.is_everything() { "a keeper".into() } else { format!("a proxy of {scope}") };
            self.transaction.compare(&mark.store, mark.entry, &witness, halted)
        });
        if is_lacking || self.transaction.state.identity.halts(scope) {
            Err(KeeperFault::StoreLost)
        } else {
            Ok(())
        }
    }

    fn check_room(&self) -> Result<(), KeeperFault> {
        if self.is_full { Err(KeeperFault::StoreFull) } else { Ok(()) }
    }
}
