//! Sockets, TLS and HTTP, as a client and as a server. Nothing here knows about MCP.

pub mod body;
pub mod client;
mod connection;
mod dial;
pub mod server;
mod socket;
pub mod standard;
pub mod token_file;
