//! Anthropic's Messages API.

mod client;
mod server;
mod wire;

pub use self::wire::Anthropic;
