//! Sockets, TLS and HTTP, as a client and as a server. Nothing here knows about MCP.

pub mod body;
pub mod client;
mod connection;
pub mod descriptors;
mod dial;
pub mod inbound;
pub mod server;
mod socket;
pub mod standard;
pub mod tls;
pub mod token_file;
pub mod webhook;

pub use dial::is_loopback;
