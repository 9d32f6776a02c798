//! The relay between an agent and its servers, and the doors that lead from it to the gate.
//!
//! A module imports only from the groups above its own. `docs/architecture.md` follows a request through them.

mod state;

mod output;

mod driver;

mod upstream;

mod doors;

mod dispatch;

mod bridge;

mod routes;

pub mod front;

pub use doors::direct::DirectCaller;
pub use routes::Relay;
pub use state::Front;
