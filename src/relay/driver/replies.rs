//! Bounds what Sluice holds and opens in order to answer one server's requests.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::limits::{Account, Permit};

/// Room for refusals on their way to a server that has used up `limits.waiting`, or its memory.
const SPARE: usize = 256;
/// Over HTTP, each needs a connection until the server has accepted it.
const MAX_SENDING: usize = 256;
/// The task that sends a reply.
const REPLY_BYTES: usize = 6 << 10;

pub(crate) struct Replies {
    memory: Account,
    open: Arc<Semaphore>,
    without_memory: Arc<Semaphore>,
    sending: Semaphore,
}

/// Held from a request's arrival until its reply has been accepted.
pub(crate) struct ReplyPermit {
    _open: Option<OwnedSemaphorePermit>,
    _memory: Result<Permit, Option<OwnedSemaphorePermit>>,
}

impl Replies {
    pub(super) fn new(waiting: u32, memory: &Account) -> Self {
        Self {
            memory: memory.clone(),
            open: Semaphore::new(waiting as usize + SPARE).into(),
            without_memory: Semaphore::new(SPARE).into(),
            sending: Semaphore::new(MAX_SENDING),
        }
    }

    /// Waits while the server has too many requests unanswered, which slows that server alone.
    pub(crate) async fn begin(&self) -> ReplyPermit {
        let _open = self.open.clone().acquire_owned().await.ok();
        let _memory = match self.memory.try_take_long_term(REPLY_BYTES) {
            Ok(permit) => Ok(permit),
            Err(_) => Err(self.without_memory.clone().acquire_owned().await.ok()),
        };
        ReplyPermit { _open, _memory }
    }

    /// Hold the result while a reply is being sent.
    pub(crate) async fn wait_to_send(&self) -> Option<SemaphorePermit<'_>> {
        self.sending.acquire().await.ok()
    }
}
