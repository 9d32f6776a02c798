//! OpenAI's Responses API.

mod client;
mod server;
mod wire;

pub use self::wire::OpenAiResponses;
