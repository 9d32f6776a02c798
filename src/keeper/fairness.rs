//! Admissions are the requests that a server can multiply. Each server's wait apart, so that a flood
//! fills the log writer's queue neither for another server nor for an operator's stop.

use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};

use crate::limits::{FairLimit, KeyedSemaphore};
use crate::protocol::{Admission, Keeper, KeeperFault, KeeperRequest};

const SLOTS: usize = 65_536;
const BYTES: usize = 64 << 20;
/// Of one server, in the log writer's queue. They share a write, so fewer would slow a server that is alone.
const QUEUED: u32 = 256;

pub(super) fn shared(keeper: Keeper) -> Keeper {
    let (limit, semaphore) = (FairLimit::with_headroom(SLOTS, BYTES), KeyedSemaphore::new(QUEUED));
    Keeper(BoxCloneSyncService::new(service_fn(move |request: KeeperRequest| {
        let (keeper, limit, semaphore) = (keeper.0.clone(), limit.clone(), semaphore.clone());
        async move {
            let KeeperRequest::Admit(admission) = &request else { return keeper.oneshot(request).await };
            let who = admission.row.who.clone();
            let _permit = limit.try_acquire(&who, peers_bytes(admission)).ok_or(KeeperFault::Overloaded)?;
            let _queued = semaphore.acquire(who, 1).await;
            keeper.oneshot(request).await
        }
    })))
}

/// The rest of an admission is small.
fn peers_bytes(admission: &Admission) -> usize {
    admission
        .origins
        .iter()
        .map(|origin| origin.tool.len() + origin.user.as_ref().map_or(0, String::len))
        .sum()
}
