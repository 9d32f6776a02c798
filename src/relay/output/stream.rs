use std::pin::Pin;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};

use super::item::{Outbox, Output};
use crate::limits::queue::{self, Receiver};

/// How far the server may run ahead of the agent on one request's stream.
pub(crate) const READ_AHEAD: usize = 256 << 10;

/// Runs some work as its outputs are read, on the reader's own task. Dropping it stops the work.
pub(crate) struct Outputs {
    work: Option<BoxFuture<'static, ()>>,
    outputs: Receiver<Output>,
}

impl Outputs {
    pub(crate) fn of<Work: Future<Output = ()> + Send + 'static>(
        capacity: usize,
        work: impl FnOnce(Outbox) -> Work,
    ) -> Self {
        let (outbox, outputs) = queue::channel(capacity);
        Self { work: Some(Box::pin(work(outbox))), outputs }
    }
}

impl Stream for Outputs {
    type Item = Output;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Output>> {
        // With no waker, since what the work sends now would otherwise wake this task for nothing.
        if let Some(Some(output)) = self.outputs.next().now_or_never() {
            return Poll::Ready(Some(output));
        }
        if self.work.as_mut().is_some_and(|work| work.as_mut().poll(context).is_ready()) {
            self.work = None;
            self.outputs.close();
        }
        self.outputs.poll_next_unpin(context)
    }
}
