//! The requests that one agent can still cancel by their ids.

use std::collections::HashMap;
use std::mem::DropGuard;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::mcp::{Frame, Id, Member};

#[derive(Default)]
pub(super) struct Cancellations(Mutex<HashMap<Id, CancellationToken>>);

impl Cancellations {
    /// Does `work` until it is done, or until `request` is cancelled.
    pub(super) async fn run<T>(&self, request: &Frame, work: impl Future<Output = T>) -> Option<T> {
        let token = CancellationToken::new();
        self.0.lock().insert(request.id(), token.clone());
        let _forget = DropGuard::new(request.id(), |id| drop(self.0.lock().remove(&id)));
        token.run_until_cancelled(work).await
    }

    /// Takes `notifications/cancelled`, and says whether it names one of these requests.
    pub(super) fn cancel(&self, notification: &Frame) -> bool {
        let token = notification.member(Member::RequestId).and_then(|id| self.0.lock().remove(&Id::new(id)));
        token.inspect(CancellationToken::cancel).is_some()
    }
}
