//! Putting Sluice in the path changes nothing but sampling.

pub(crate) mod auth;
mod cancellation;
mod children;
mod connections;
mod evasion;
mod fidelity;
mod limits;
mod listen_token;
mod responses;
mod resumption;
mod sessions;
mod tolerance;
