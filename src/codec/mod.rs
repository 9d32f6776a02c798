//! Each model API, as pure functions between its JSON and MCP's prompts and answers.
//!
//! Sluice is an API's `client` when it calls a model ([`Format`]), and its `server` at the direct door
//! ([`Served`]). An API's `wire` has the shapes that both directions read or write.

mod anthropic;
mod chat;
mod conversation;
mod dialect;
pub mod embeddings;
mod format;
mod gemini;
mod json;
mod members;
mod ollama;
mod openai;
mod openai_chat;
mod openai_responses;
mod reply;
mod schema;
mod seal;
mod served;
mod tool_call;
mod turn;
mod vendor;

pub use self::anthropic::Anthropic;
pub use self::chat::Target;
pub use self::dialect::{Dialect, Feature};
pub use self::format::{Encoded, Format};
pub use self::gemini::Gemini;
pub use self::json::{items, merge};
pub use self::ollama::Ollama;
pub use self::openai_chat::OpenAiChat;
pub use self::openai_responses::OpenAiResponses;
pub use self::reply::Reply;
pub use self::seal::Seal;
pub use self::served::{Delivery, Served};
pub use self::vendor::Vendor;
