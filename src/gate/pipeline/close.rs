//! The last step, which every run reaches: its reservation is settled, and its row stored.

use super::attempt::Billed;
use super::run::Run;
use crate::domain::{Outcome, Reason, Refusal};
use crate::protocol::{Closing, Finished, Recording, Step, Usage};

impl Run<'_> {
    /// No answer is released before its row is stored.
    pub(super) async fn close_request(mut self, mut outcome: Outcome) -> Finished {
        self.account(Billed::For(Usage::default()));
        self.row.end(outcome.as_ref().err());
        self.row.duration_ms = self.elapsed_ms();
        // The sidecar may go on with another keeper, and then a row would end the request there.
        let is_handed_back = self.row.reason == Some(Reason::Lost) && !self.may_be_reserved();
        let mut recording = Recording::LeftToSidecar;
        if outcome.is_ok() || self.needs_own_row() && !is_handed_back {
            // Another run, or a sidecar that gave up on this one, may have stored a row.
            let again = self.holder.repeats > 0 || self.row.reason == Some(Reason::Lost);
            let closing =
                Closing { row: self.row.clone(), holder: Some(self.holder), last: self.charge, again };
            let stored =
                self.times.time(Step::Close, self.pipeline.spool.store(closing, self.deadline)).await;
            recording = if stored.is_ok() { Recording::Stored } else { Recording::Unconfirmed };
            if let (Ok(_), Err(fault)) = (&outcome, stored) {
                let refusal = Refusal::from(fault);
                self.row.end(Some(&refusal));
                outcome = Err(refusal);
            }
        }
        Finished { outcome, row: self.row, recording, steps: self.times.take() }
    }
}
