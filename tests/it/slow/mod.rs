//! Tests that wait for the protocol's own timers.

pub(crate) mod full;
mod keeper;
mod race;
mod vanished;
mod workers;
