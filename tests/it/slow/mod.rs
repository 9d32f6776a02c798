//! Tests that wait for the protocol's own timers.

mod keeper;
mod race;
mod workers;
