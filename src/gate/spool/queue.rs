//! The rows that wait to be sent, and which of them go in the next request. No I/O.

use std::collections::{HashMap, VecDeque};

use tokio::sync::oneshot;

use crate::domain::{Refusal, Who};
use crate::protocol::{Closing, KeeperFault};

/// Refusals of one server, which is about 20 MB.
pub(super) const CAPACITY: usize = 32_768;
const BATCH: usize = 128;

pub(super) struct Pending {
    pub(super) closing: Closing,
    /// Told once the row is stored, or rejected.
    pub(super) receipt: oneshot::Sender<Result<(), KeeperFault>>,
}

#[derive(Default)]
pub(super) struct Queue {
    /// The rows whose turn has come. They go in one batch, unless that had to be split.
    sending: VecDeque<Pending>,
    /// How many from the front of `sending` are in the request that is under way, or is next.
    batch_len: usize,
    /// Rows that settle money go first and are never dropped. The keeper admitted each, which bounds them.
    settling: VecDeque<Pending>,
    /// Apart, so that a server that floods delays and loses only its own.
    by_server: HashMap<Who, VecDeque<Pending>>,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.sending.len() + self.settling.len() + self.by_server.values().map(VecDeque::len).sum::<usize>()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = &str> {
        let all = self.sending.iter().chain(&self.settling).chain(self.by_server.values().flatten());
        all.map(|pending| &*pending.closing.row.id)
    }

    /// Gives the row back if its server has too many waiting.
    pub(super) fn push(&mut self, pending: Pending) -> Option<Pending> {
        let settles = pending.closing.last.is_some();
        let queue = if settles {
            &mut self.settling
        } else {
            self.by_server.entry(pending.closing.row.who.clone()).or_default()
        };
        if !settles && queue.len() >= CAPACITY {
            return Some(pending);
        }
        queue.push_back(pending);
        None
    }

    pub(super) fn next_batch(&mut self) -> Vec<Closing> {
        if self.sending.is_empty() {
            let share = BATCH.div_ceil(self.by_server.len().max(1));
            self.sending.extend(self.settling.drain(..self.settling.len().min(BATCH)));
            for rows in self.by_server.values_mut() {
                self.sending.extend(rows.drain(..rows.len().min(share)));
            }
            self.by_server.retain(|_, rows| !rows.is_empty());
            self.batch_len = self.sending.len();
        }
        // Once a run has stopped waiting for its row, its sidecar sends a copy.
        let to_send = |Pending { closing, receipt }: &Pending| Closing {
            again: closing.again || closing.holder.is_some() && receipt.is_closed(),
            ..closing.clone()
        };
        self.sending.iter().take(self.batch_len).map(to_send).collect()
    }

    pub(super) fn batch_stored(&mut self) {
        for pending in self.sending.drain(..self.batch_len) {
            let _ = pending.receipt.send(Ok(()));
        }
        self.batch_len = self.sending.len().min(self.batch_len * 2);
    }

    /// The keeper does not say which row is at fault, so halves are tried until that one is alone.
    /// Then it is taken out and returned.
    pub(super) fn batch_rejected(&mut self) -> Option<Pending> {
        // The keeper may have stored the rows ahead of that one.
        self.sending.iter_mut().take(self.batch_len).for_each(|pending| pending.closing.again = true);
        if self.batch_len > 1 {
            self.halve_batch();
            return None;
        }
        self.sending.pop_front()
    }

    /// For a fault that may pass.
    pub(super) fn batch_failed(&mut self, fault: &KeeperFault) {
        // The request may have been carried out, or the keeper may give up on the reservations.
        self.sending.iter_mut().chain(&mut self.settling).for_each(|pending| pending.closing.again = true);
        // A batch that fits the broker can still make a log entry that does not.
        if matches!(fault, KeeperFault::Store(_)) {
            self.halve_batch();
        }
    }

    pub(super) fn mark_refused(&mut self, id: &str, refusal: &Refusal) {
        let mut rows =
            self.sending.iter_mut().chain(&mut self.settling).map(|pending| &mut pending.closing.row);
        if let Some(row) = rows.find(|row| row.id == id) {
            row.end(Some(refusal));
        }
    }

    fn halve_batch(&mut self) {
        self.batch_len = self.batch_len.div_ceil(2);
    }
}
