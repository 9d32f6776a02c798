//! The built-in approvers, inside the proxy and over NATS.

mod access;
mod controls;
pub(crate) mod desk;
mod grants;
mod replicas;
mod reviews;
mod screen;
mod sharing;
