//! Turns requests into events. No I/O: the log writer stores the events before anyone is told.

use super::log::{Draft, Event};
use super::state::State;
use super::{KeeperSettings, admit, budgets, recent};
use crate::domain::{Action, Change, Name, Reason, Refusal, Row};
use crate::protocol::{
    AdminRequest, Admission, Admitted, AgentRequest, Charge, Closing, KeeperFault, KeeperRequest,
    KeeperResponse, Record, Status,
};

const MAX_CONTROLS: usize = 1024;
const MAX_GRANTS: usize = 256;
const MAX_CONTROL_TEXT: usize = 512;
const MAX_BUDGET_LINES: usize = 2000;

/// One entry in the making. Each event is applied at once, so later requests of the batch see it.
pub(super) struct Transaction<'a> {
    pub(super) settings: &'a KeeperSettings,
    pub(super) state: &'a mut State,
    pub(super) store: &'a str,
    pub(super) draft: Draft,
}

impl Transaction<'_> {
    pub(super) fn decide(&mut self, request: &KeeperRequest) -> Result<KeeperResponse, KeeperFault> {
        let now = self.draft.time;
        match request {
            KeeperRequest::Agent { namespace, agent, request } => match request {
                AgentRequest::Admit(admission) => {
                    let row = self.own_row(namespace, agent, &admission.row)?;
                    Ok(KeeperResponse::Admitted(self.admit(Admission { row, ..*admission.clone() })))
                }
                AgentRequest::Close(closings) => {
                    for Closing { row, last, .. } in closings {
                        let row = self.own_row(namespace, agent, row)?;
                        self.settle(&row.id, *last);
                        self.record(Record::Sampling(row.into()));
                    }
                    Ok(KeeperResponse::Stored)
                }
                AgentRequest::Controls => Ok(KeeperResponse::Controls(
                    self.state.controls.filtered(now, |scope| scope.touches(namespace, agent)),
                )),
            },
            KeeperRequest::Admin(AdminRequest::Change(change)) => {
                self.change(change)?;
                Ok(KeeperResponse::Controls(self.state.controls.filtered(now, |_| true)))
            }
            KeeperRequest::Admin(_) => {
                let mut budgets = budgets::uses(&self.settings.config.budgets, self.state, now);
                budgets.truncate(MAX_BUDGET_LINES);
                let controls = self.state.controls.filtered(now, |_| true);
                Ok(KeeperResponse::Status(Status {
                    store: self.store.into(),
                    controls,
                    budgets,
                    in_flight: self.state.open.len(),
                }))
            }
        }
    }

    /// A request whose sidecar was never heard from again gets its row, and stays spent.
    pub(super) fn close_orphans(&mut self) {
        let orphans = self.state.open.values().filter(|reservation| reservation.expires <= self.draft.time);
        for row in orphans.map(|reservation| reservation.row.clone()).collect::<Vec<_>>() {
            if !self.draft.is_full() {
                self.emit(Event::Recorded(Record::Sampling(row.into())));
            }
        }
    }

    pub(super) fn emit(&mut self, event: Event) {
        self.draft.push(&event);
        self.state.apply(event, self.draft.time);
    }

    /// Who it is comes from the subject, and its labels from the keeper's own settings.
    fn own_row(&self, namespace: &Name, agent: &Name, row: &Row) -> Result<Row, KeeperFault> {
        let mut row = row.clone();
        (row.who.namespace, row.who.agent) = (namespace.clone(), agent.clone());
        row.labels =
            self.settings.config.access(namespace, agent).map_or_default(|access| access.labels.clone());
        let is_anothers = self.state.open.get(&row.id).is_some_and(|open| open.row.who != row.who);
        if recent::key(&row.id).is_none() || is_anothers {
            return Err(KeeperFault::Invalid("the request's id is malformed, or another's".into()));
        }
        Ok(row)
    }

    fn admit(&mut self, admission: Admission) -> Admitted {
        let (id, now) = (&admission.row.id, self.draft.time);
        let open = self.state.open.get(id);
        // A request that was held up on its way must not reserve for a request that has moved on.
        if self.state.has(id) || open.is_some_and(|open| open.attempt > admission.attempt) {
            return Admitted::Refused(Refusal::new(Reason::Unavailable, "the keeper has closed it already"));
        }
        if let Err(refusal) = admit::check_controls(self.state, &admission.row, now) {
            return Admitted::Refused(refusal);
        }
        let reservation = match open.filter(|open| open.attempt == admission.attempt) {
            // Written again, since only a write proves that no stop has been missed.
            Some(granted) => Ok(granted.clone()),
            None => {
                self.settle(id, admission.previous);
                admit::reserve(self.settings, self.state, &admission, now)
            }
        };
        reservation.map_or_else(std::convert::identity, |reservation| {
            let allocation = reservation.allocation.clone();
            if admission.attempt > 0 {
                self.emit(Event::Reserved(reservation.into()));
            }
            Admitted::Granted(allocation)
        })
    }

    /// A reservation that the sidecar has no charge for never reached a worker.
    fn settle(&mut self, id: &str, charge: Option<Charge>) {
        let Some(open) = self.state.open.get(id).filter(|open| !open.counters.is_empty()) else { return };
        let used =
            charge.filter(|charge| charge.attempt == open.attempt).map_or_default(|charge| charge.used);
        self.emit(Event::Settled { id: id.into(), used });
    }

    fn record(&mut self, record: Record) {
        if !self.state.has(record.id()) {
            self.emit(Event::Recorded(record));
        }
    }

    fn change(&mut self, change: &Change) -> Result<(), KeeperFault> {
        let controls = &self.state.controls;
        let invalid = |cause: String| Err(KeeperFault::Invalid(cause));
        let has = |list: &[Change]| list.iter().any(|earlier| earlier.scope == change.scope);
        match change.action {
            _ if self.state.has(&change.id) => return Ok(()),
            _ if change.by.len().max(change.reason.as_ref().map_or(0, String::len)) > MAX_CONTROL_TEXT => {
                return invalid(format!("a name or a reason may have {MAX_CONTROL_TEXT} bytes at most"));
            }
            // Stopping everything must always be possible.
            Action::Stop | Action::SetMode { .. }
                if controls.stops.len() + controls.modes.len() >= MAX_CONTROLS
                    && !change.scope.is_everything() =>
            {
                return invalid(format!("{MAX_CONTROLS} stops and overrides are in force already"));
            }
            Action::Resume if !has(&controls.stops) && !change.scope.is_everything() => {
                let in_force: Vec<_> = controls.stops.iter().map(|stop| stop.scope.to_string()).collect();
                let in_force = if in_force.is_empty() { "none".into() } else { in_force.join("; ") };
                return invalid(format!(
                    "no stop is for exactly {}. Stops in force: {in_force}",
                    change.scope
                ));
            }
            Action::Grant { .. }
                if controls.filtered(self.draft.time, |_| true).grants.len() >= MAX_GRANTS =>
            {
                return invalid(format!("{MAX_GRANTS} grants are in force already"));
            }
            Action::ClearMode if !has(&controls.modes) => {
                return invalid(format!("no override is for exactly {}", change.scope));
            }
            _ => {}
        }
        self.record(Record::Control(Change { time: self.draft.time, ..change.clone() }));
        Ok(())
    }
}
