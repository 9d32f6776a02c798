//! Tests of the whole program. Each starts the real binary on free loopback ports.
//!
//! `real` needs the SDKs and the model that `scripts/setup` installs. `slow` waits for the
//! protocol's own timers. `scripts/test quick` leaves out both.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod harness;

mod approvals;
mod asking;
mod commands;
mod config;
mod docs;
mod doors;
mod faults;
mod gate;
mod keeper;
mod load;
mod project;
mod providers;
mod quota;
mod real;
mod relay;
mod rounds;
mod slow;
mod tasks;
mod workers;
