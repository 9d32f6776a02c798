//! A client's connection, and whom it is counted against.
//!
//! Any local process can connect, a server's included. So connections that belong to nobody are bounded
//! in number, and the oldest is closed for the newest: an honest client is known after its first request.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::AbortHandle;
use parking_lot::Mutex;

use super::descriptors;
use crate::limits::{Accounts, Permit, Shortage};

/// The most that a connection buffers, and so the longest head of a request.
pub const MAX_BUFFER_BYTES: usize = 64 << 10;
/// Its task, and its buffers as they begin.
const CONNECTION_BYTES: usize = 12 << 10;

/// Descriptors belong to the process, so all its ports share these.
static SILENT: Group = Group::new(descriptors::for_silent_clients);
static UNKNOWN: Group = Group::new(descriptors::for_unknown_clients);

#[derive(Clone)]
pub struct Inbound(Arc<Mutex<Owner>>);

enum Owner {
    Nobody(Membership),
    Server { memory: Permit, _descriptor: Permit },
    User,
}

struct Group {
    limit: fn() -> usize,
    /// By the order in which they joined.
    members: Mutex<(BTreeMap<u64, AbortHandle>, u64)>,
}

struct Membership {
    group: &'static Group,
    number: u64,
    close: AbortHandle,
}

impl Inbound {
    pub(super) fn new(close: AbortHandle) -> Self {
        Self(Arc::new(Mutex::new(Owner::Nobody(SILENT.join(close)))))
    }

    pub(super) fn note_first_bytes(&self) {
        if let Owner::Nobody(membership) = &mut *self.0.lock() {
            *membership = UNKNOWN.join(membership.close.clone());
        }
    }

    /// A request on it was for this server, or from it. `buffered` is what such a client may make it buffer.
    pub fn charge_to(&self, accounts: &Accounts, buffered: u64) -> Result<(), Shortage> {
        let bytes = CONNECTION_BYTES + buffered.min(MAX_BUFFER_BYTES as u64) as usize;
        match &mut *self.0.lock() {
            Owner::Server { memory, .. } if memory.is_of(&accounts.memory) => {
                memory.try_grow_to(bytes).map_err(|_| Shortage::Memory)
            }
            owner => {
                let (memory, _descriptor) = accounts.try_take(bytes, 1)?;
                *owner = Owner::Server { memory, _descriptor };
                Ok(())
            }
        }
    }

    /// A person has logged in on it.
    pub fn trust(&self) {
        *self.0.lock() = Owner::User;
    }
}

impl Group {
    const fn new(limit: fn() -> usize) -> Self {
        Self { limit, members: Mutex::new((BTreeMap::new(), 0)) }
    }

    fn join(&'static self, close: AbortHandle) -> Membership {
        let (members, last_number) = &mut *self.members.lock();
        if members.len() >= (self.limit)()
            && let Some((_, oldest)) = members.pop_first()
        {
            oldest.abort();
        }
        *last_number += 1;
        members.insert(*last_number, close.clone());
        Membership { group: self, number: *last_number, close }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.group.members.lock().0.remove(&self.number);
    }
}
