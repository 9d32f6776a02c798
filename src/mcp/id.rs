use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use super::json;

/// The longest id that Sluice keeps for a server: of a request, an event, a session, a task or an input.
pub const MAX_ID_BYTES: usize = 4096;

/// A request id or a progress token, for comparing. Peers echo these after parsing them, so the
/// spelling of a string must not matter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Id {
    /// An integer that survives a round trip through JavaScript.
    Integer(i64),
    Text(String),
    /// Null, or a number that a peer may round or respell.
    Fragile(String),
}

impl Id {
    pub fn new(json: &str) -> Self {
        match json.parse::<i64>() {
            Ok(number) if number.unsigned_abs() < 1 << 53 => Self::Integer(number),
            _ => {
                json::string(json).map_or_else(|| Self::Fragile(json.into()), |text| Self::Text(text.into()))
            }
        }
    }

    /// Whether a peer that was sent one id may have written it back as the other: with other escapes, as a
    /// rounded number, or as a number in quotes.
    pub fn is_echo(echoed: &str, sent: &str) -> bool {
        let number = |json: &str| json::string(json).unwrap_or(json.into()).parse::<f64>().ok();
        match (json::string(echoed), json::string(sent)) {
            (Some(echoed), Some(sent)) => echoed == sent,
            _ => number(echoed).is_some_and(|echoed| Some(echoed) == number(sent)),
        }
    }
}

/// Stands for an id that only has to be recognised later. The key is secret, so no peer can make two collide.
pub fn fingerprint(id: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(id)
}
