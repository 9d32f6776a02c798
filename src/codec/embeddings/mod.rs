//! The APIs for embeddings: OpenAI's and Gemini's in both directions, and Ollama's as a provider.

mod client;
mod server;

pub use self::client::EmbeddingFormat;
pub use self::server::{Layout, decode_gemini, decode_openai};
