//! Lets an agent and a server talk although they share no era.
//!
//! The bridge stands on the agent's side of `dispatch`, and speaks to it in the server's era, as any client
//! could. So the doors and the gate treat a bridged call like every other.

mod cancellations;
mod detect;
mod entry;
mod exchange;
mod legacy_agent;
mod mirrored;
mod modern_agent;

pub(super) use entry::Bridge;
pub(super) use mirrored::send_mirrored;
