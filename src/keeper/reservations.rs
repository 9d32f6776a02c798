//! The life of a reservation: it is made, may be taken over, and ends with its request's row.

use super::log::{Event, Reservation};
use super::transaction::Transaction;
use super::{admit, recent};
use crate::domain::{Amount, Name, Reason, Refusal, Row};
use crate::protocol::{Admission, Admitted, Charge, Closing, Holder, KeeperFault, Record};

impl Transaction<'_> {
    /// A request whose pipeline was never heard from again gets its row, and stays spent.
    pub(super) fn close_orphans(&mut self) {
        let orphans = self.state.open.values().filter(|reservation| reservation.expires <= self.draft.time);
        for row in orphans.map(Reservation::lost_row).collect::<Vec<_>>() {
            if !self.draft.is_full() {
                self.record_row(row);
            }
        }
    }

    /// After it has been settled.
    fn record_row(&mut self, row: Row) {
        let warnings =
            self.state.open.get(&row.id).map_or_default(|open| self.warnings_for(&row, &open.users));
        self.emit(Event::Recorded(Record::Sampling(row.without_implied_attempt().into())));
        warnings.into_iter().for_each(|warning| self.warn(warning));
    }

    /// Labels come from the keeper's own settings.
    fn labelled(&self, mut row: Row) -> Result<Row, KeeperFault> {
        row.labels = self.settings.config.labels(&row.who.namespace, &row.who.agent);
        let is_anothers = self.state.open.get(&row.id).is_some_and(|open| open.row.who != row.who);
        if recent::key(&row.id).is_none() || is_anothers {
            return Err(KeeperFault::Invalid("the request's id is malformed, or another's".into()));
        }
        Ok(row)
    }

    pub(super) fn admit(&mut self, admission: &Admission) -> Result<Admitted, KeeperFault> {
        let mut admission = admission.clone();
        admission.row = self.labelled(admission.row)?;
        Ok(self.reserve(admission))
    }

    fn reserve(&mut self, admission: Admission) -> Admitted {
        let (id, now) = (&admission.row.id.clone(), self.draft.time);
        self.take_over(id, admission.holder);
        let open = self.state.open.get(id);
        let has_moved_on =
            |open: &Reservation| open.holder != admission.holder || open.attempt > admission.attempt;
        if self.state.has(id) || open.is_some_and(has_moved_on) {
            return Admitted::Refused(Refusal::new(Reason::Unavailable, "the keeper has closed it already"));
        }
        if let Err(refusal) = admit::check_controls(self.state, &admission.row, now) {
            return Admitted::Refused(refusal);
        }
        let reservation = match open.filter(|open| open.attempt == admission.attempt && open.attempt > 0) {
            // Written again, since only a write proves that no stop has been missed.
            Some(granted) => granted.clone(),
            None => {
                self.settle(id, admission.previous);
                let inherited = self.state.open.get(id).and_then(|open| open.inherited.clone());
                let pricing = |model: &Name, _| self.settings.pricing(model).cloned();
                match admit::plan(self.settings, &pricing, &self.state.ledger, &admission, now) {
                    Ok(plan) if admission.attempt == 0 => return Admitted::Granted(plan.allocation),
                    Ok(plan) => plan.into_reservation(admission, inherited, now),
                    Err(not_granted) => return not_granted,
                }
            }
        };
        let allocation = reservation.allocation.clone();
        self.emit(Event::Reserved(reservation.into()));
        Admitted::Granted(allocation)
    }

    /// The run before may have called its model, so all that it held stays spent.
    fn take_over(&mut self, id: &str, holder: Holder) {
        let Some(open) = self.state.open.get(id).filter(|open| open.holder.repeats < holder.repeats).cloned()
        else {
            return;
        };
        self.emit(Event::Settled { id: id.into(), used: open.held });
        let (inherited, held, counters) = (Some(open.row.clone().into()), Amount::default(), Vec::new());
        self.emit(Event::Reserved(
            Reservation { holder, inherited, attempt: 0, held, counters, ..open }.into(),
        ));
    }

    /// A request that another run holds gets its row from that one, or else as an orphan.
    pub(super) fn close(&mut self, closing: &Closing) -> Result<(), KeeperFault> {
        let mut row = self.labelled(closing.row.clone())?;
        row.time = row.time.min(self.draft.time);
        if let Some(holder) = closing.holder {
            self.take_over(&row.id, holder);
        }
        if let Some(open) = self.state.open.get(&row.id) {
            if Some(open.holder) != closing.holder {
                return Ok(());
            }
            row.time = open.row.time;
            open.inherited.iter().for_each(|earlier| row.add_attempts_of(earlier));
        }
        self.settle(&row.id, closing.last);
        if !self.state.has(&row.id) {
            self.record_row(row);
        }
        Ok(())
    }

    /// A reservation that its holder has no charge for never reached a worker.
    fn settle(&mut self, id: &str, charge: Option<Charge>) {
        let Some(open) = self.state.open.get(id).filter(|open| open.held != Amount::default()) else {
            return;
        };
        let used =
            charge.filter(|charge| charge.attempt == open.attempt).map_or_default(|charge| charge.used);
        self.emit(Event::Settled { id: id.into(), used });
    }
}
