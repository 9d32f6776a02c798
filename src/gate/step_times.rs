//! How long a request spends at each step.

use std::mem::DropGuard;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Instrument;

use crate::protocol::{Caller, Step, StepTime};
use crate::telemetry::spans;

pub(super) struct StepTimes<'a> {
    caller: &'a dyn Caller,
    times: Mutex<Vec<StepTime>>,
}

impl<'a> StepTimes<'a> {
    pub(super) fn new(caller: &'a dyn Caller) -> Self {
        Self { caller, times: Mutex::default() }
    }

    /// Times `work` until it ends or is dropped, and gives it a span.
    pub(super) async fn time<T>(&self, step: Step, work: impl Future<Output = T>) -> T {
        self.caller.entered(step);
        let began = Instant::now();
        let mut is_complete = DropGuard::new(false, |is_complete| {
            self.times.lock().push(StepTime { step, took: began.elapsed(), is_complete })
        });
        let done = work.instrument(spans::stage(step.into())).await;
        *is_complete = true;
        done
    }

    pub(super) fn take(&self) -> Vec<StepTime> {
        std::mem::take(&mut self.times.lock())
    }
}
