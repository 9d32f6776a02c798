//! Each model API, as pure functions between its JSON and MCP's prompts and answers.

mod anthropic;
mod chat;
mod format;
mod gemini;
mod json;
mod ollama;
pub mod openai_chat;
mod reply;
mod tool_call;

pub use self::anthropic::Anthropic;
pub use self::chat::{Chat, Dialect};
pub use self::format::{Access, Format};
pub use self::gemini::Gemini;
pub use self::json::items;
pub use self::ollama::Ollama;
pub use self::openai_chat::client::OpenAi;
pub use self::reply::Reply;
