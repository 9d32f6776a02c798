//! The Gemini API's `generateContent`.

mod client;
mod server;
mod wire;

pub use self::wire::Gemini;
