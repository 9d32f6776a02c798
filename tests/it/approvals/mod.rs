//! The built-in approvers, inside the proxy and over NATS.

mod access;
mod controls;
pub(crate) mod fixture;
mod grants;
mod replicas;
mod reviews;
mod screen;
mod sharing;
