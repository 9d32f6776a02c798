//! Admissions are the orders that a server can multiply. Each server's wait apart, so that a flood
//! fills the clerk's queue neither for another server nor for an operator's stop.

use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};

use crate::domain::Who;
use crate::limits::{Room, Turns};
use crate::protocol::{Admission, AgentOrder, Keeper, KeeperFault, Order};

const PLACES: usize = 65_536;
const BYTES: usize = 64 << 20;
/// Of one server, in the clerk's queue. They share a write, so fewer would slow a server that is alone.
const QUEUED: u32 = 256;

pub(super) fn shared(keeper: Keeper) -> Keeper {
    let (room, turns) = (Room::with_headroom(PLACES, BYTES), Turns::new(QUEUED));
    Keeper(BoxCloneSyncService::new(service_fn(move |order: Order| {
        let (keeper, room, turns) = (keeper.0.clone(), room.clone(), turns.clone());
        async move {
            let Order::Agent { namespace, agent, order: AgentOrder::Admit(admission) } = &order else {
                return keeper.oneshot(order).await;
            };
            let server = admission.row.who.server.clone();
            let who = Who { namespace: namespace.clone(), agent: agent.clone(), server };
            let _place = room.take(&who, peers_bytes(admission)).ok_or(KeeperFault::Overloaded)?;
            let _turn = turns.wait(who, 1).await;
            keeper.oneshot(order).await
        }
    })))
}

/// The rest of an admission is small.
fn peers_bytes(admission: &Admission) -> usize {
    let hints = admission.preferences.iter().flat_map(|preferences| preferences.hints.iter().flatten());
    hints.flat_map(|hint| &hint.name).chain(&admission.tools).map(String::len).sum()
}
