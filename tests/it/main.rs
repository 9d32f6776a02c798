//! Tests of the whole program. Each starts the real binary on free loopback ports.
//!
//! `real` needs the SDKs and the programs that `scripts/setup` installs. `slow` waits for the
//! protocol's own timers. `scripts/test` sorts the tests into its groups by module.

mod harness;

mod approvals;
mod asking;
mod bridge;
mod commands;
mod config;
mod desktop;
mod docs;
mod doors;
mod explain;
mod faults;
mod gate;
mod keeper;
mod load;
mod oauth;
mod project;
mod providers;
mod quota;
mod real;
mod relay;
mod rounds;
mod slow;
mod tasks;
mod workers;
