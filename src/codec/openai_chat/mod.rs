//! OpenAI's Chat Completions, which most other servers copy.

mod client;
mod server;
pub(super) mod wire;

pub use self::wire::OpenAiChat;
