//! The levels of a server's log messages.

use super::Frame;
use super::json::Object;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum LogLevel {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

impl LogLevel {
    /// That of a log message, or of `logging/setLevel`.
    pub fn of(message: &Frame) -> Option<Self> {
        Object::parse(message.body()?)?.string("level")?.parse().ok()
    }
}
