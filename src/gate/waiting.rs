//! What each server has in the gate, so that one that floods fills only its own share.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::config::Limits;
use crate::domain::{Name, Reason, Refusal};

#[derive(Default)]
pub struct Waiting {
    loads: Mutex<HashMap<Name, Load>>,
}

#[derive(Default)]
struct Load {
    requests: u32,
    bytes: usize,
}

/// Held until it is dropped.
pub(super) struct WaitingGuard<'a> {
    waiting: &'a Waiting,
    server: &'a Name,
    bytes: usize,
}

impl Waiting {
    pub(super) fn enter<'a>(
        &'a self,
        server: &'a Name,
        bytes: usize,
        limits: &Limits,
    ) -> Result<WaitingGuard<'a>, Refusal> {
        let mut loads = self.loads.lock();
        let (load, max_bytes) = (loads.entry(server.clone()).or_default(), limits.waiting_bytes.0);
        let (cause, key) = if load.requests >= limits.waiting {
            (format!("{} requests of this server are waiting already", load.requests), "limits.waiting")
        } else if load.requests > 0 && load.bytes + bytes > max_bytes {
            (
                format!("with it, this server's waiting requests would be over {max_bytes} bytes"),
                "limits.waitingBytes",
            )
        } else {
            *load = Load { requests: load.requests + 1, bytes: load.bytes + bytes };
            return Ok(WaitingGuard { waiting: self, server, bytes });
        };
        Err(Refusal::new(Reason::Overloaded, format!("{cause} ({key})")).by(key))
    }
}

impl Drop for WaitingGuard<'_> {
    fn drop(&mut self) {
        if let Some(load) = self.waiting.loads.lock().get_mut(self.server) {
            *load = Load { requests: load.requests - 1, bytes: load.bytes - self.bytes };
        }
    }
}
