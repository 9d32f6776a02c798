//! Views and edits of JSON-RPC and MCP messages, with no I/O.
//!
//! A message stays the bytes that it arrived in. Typed SDK models would lose unknown members and
//! reformat numbers, so this module only points into those bytes, and splices them to edit.

pub mod build;
pub mod capabilities;
pub mod changes;
mod frame;
mod guard;
pub mod headers;
mod id;
pub mod inputs;
pub mod json;
mod layout;
mod log_level;
mod member;
pub mod meta;
mod method;
mod outline;
mod reader;
mod surrogates;
pub mod task;
mod tool_params;
pub mod tool_result;
pub mod translate;

pub use frame::{Frame, Kind, Message};
pub use guard::with_guard;
pub use id::{Id, MAX_ID_BYTES, fingerprint};
pub use layout::Unreadable;
pub use log_level::LogLevel;
pub use member::Member;
pub use method::Method;
pub use outline::{MessageId, Outline};
pub use surrogates::replace_lone_surrogates;
pub use tool_params::ToolParams;

/// The oldest first.
pub const LEGACY_VERSIONS: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];
pub const MODERN_VERSION: &str = "2026-07-28";

/// The two families of protocol revisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    /// 2024-11-05 to 2025-11-25: a handshake, sessions, and requests from the server.
    Legacy,
    /// 2026-07-28 and later: stateless; a server asks by returning `input_required`.
    Modern,
}

/// JSON-RPC error codes.
pub mod code {
    pub const REFUSED: i32 = -1;
    pub const HEADER_MISMATCH: i32 = -32020;
    pub const MISSING_CAPABILITY: i32 = -32021;
    pub const UNSUPPORTED_VERSION: i32 = -32022;
    pub const INVALID_REQUEST: i32 = -32600;
    pub const METHOD_NOT_FOUND: i32 = -32601;
    pub const INVALID_PARAMS: i32 = -32602;
    pub const INTERNAL: i32 = -32603;
    pub const PARSE: i32 = -32700;

    /// Whether it is an error that only a modern server gives.
    pub fn is_modern(code: Option<i32>) -> bool {
        matches!(code, Some(HEADER_MISMATCH | MISSING_CAPABILITY | UNSUPPORTED_VERSION))
    }
}
