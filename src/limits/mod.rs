//! Two ways to share something, so that a server that floods cannot starve another.

pub mod queue;
mod room;
mod turns;

pub use room::{Place, Room};
pub use turns::{Turn, Turns};
