//! The last step, which every request reaches: its row is stored, and it is counted and logged.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::Gate;
use super::attempt::Billed;
use super::run::GateRun;
use crate::domain::{Outcome, Refusal, Row, Tokens};
use crate::limits::STORE_FAILOVER;
use crate::protocol::{Closing, KeeperFault, Usage};

/// How long after its deadline a request may wait for its row. One that closes later than that was
/// frozen, and may count as lost already.
const LATE: Duration = Duration::from_secs(1);

impl GateRun<'_> {
    /// Settles the request and stores its row. No answer is released before that.
    pub(super) async fn close_request(mut self, mut outcome: Outcome) -> (Outcome, Tokens) {
        self.account(Billed::For(Usage::default()));
        self.row.end(outcome.as_ref().err().map(|refusal| refusal.reason));
        self.row.duration_ms = self.started.elapsed().as_millis() as u64;
        if let Err(refusal) = &outcome
            && !self.needs_own_row()
            && self.gate.merged.merge(&self.row, refusal)
        {
            self.gate.metrics.count(&self.row, self.started.elapsed());
            return (outcome, Tokens::default());
        }
        let spool = &self.gate.spool;
        let stored = spool.add(Closing {
            row: self.row.clone(),
            last: self.charge,
            again: Instant::now() > self.deadline + LATE,
        });
        // A refusal waits too, which paces a server that floods, but not for a keeper that is gone.
        let stored = async {
            tokio::select! {
                stored = stored => stored.ok(),
                () = spool.failing(), if outcome.is_err() => None,
            }
        };
        let stored = timeout_at((Instant::now() + STORE_FAILOVER).min(self.deadline + LATE), stored);
        let stored = self.gate.metrics.stage(&self.request.server, "close", stored).await.ok().flatten();
        if outcome.is_ok()
            && let Err(fault) = stored.unwrap_or_else(|| Err(spool.fault().unwrap_or(KeeperFault::Silent)))
        {
            let refusal = Refusal::from(fault);
            spool.mark_refused(&self.row.id, refusal.reason);
            self.row.end(Some(refusal.reason));
            outcome = Err(refusal);
        }
        self.gate.metrics.count(&self.row, self.started.elapsed());
        log(&self.row, outcome.as_ref().err());
        let (input, output) = (self.row.input_tokens.unwrap_or(0), self.row.output_tokens.unwrap_or(0));
        (outcome, Tokens { input, output, ..Tokens::default() })
    }
}

impl Gate {
    /// Stores the rows of merged refusals as they fall due. It never returns.
    pub async fn store_merged_rows(&self) {
        loop {
            sleep(Duration::from_secs(1)).await;
            self.store_merged(Some(Instant::now()));
        }
    }

    /// For the end of the process. Returns once the keeper has every row that it will take.
    pub async fn store_last_rows(&self) {
        self.store_merged(None);
        self.spool.emptied().await;
    }

    fn store_merged(&self, now: Option<Instant>) {
        for (row, first) in self.merged.take(now) {
            log(&row, Some(&first));
            drop(self.spool.add(Closing { row, last: None, again: false }));
        }
    }
}

fn log(row: &Row, refusal: Option<&Refusal>) {
    tracing::info!(
        id = row.id,
        server = %row.who.server,
        tool = row.tool,
        outcome = %row.outcome,
        reason = row.reason.map(<&str>::from),
        cause = refusal.map(|refusal| &refusal.cause),
        count = row.count,
        model = row.model.as_deref(),
        input_tokens = row.input_tokens,
        output_tokens = row.output_tokens,
        cost_usd = row.cost_usd.map(f64::from),
        duration_ms = row.duration_ms,
        trace_id = row.trace_id,
        "sampling request"
    );
}
