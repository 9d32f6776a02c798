use super::json;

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
}
