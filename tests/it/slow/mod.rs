//! Tests that wait for the protocol's own timers.

mod workers;
