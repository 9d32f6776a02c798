//! Tests that wait for the protocol's own timers.

mod calls;
pub(crate) mod full;
mod keeper;
mod race;
mod vanished;
mod workers;
