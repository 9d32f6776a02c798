//! A provider's API, as a pure pair of functions with the facts that differ beside it.

use serde_json::Value;

use super::chat::Chat;
use super::reply::Reply;

pub trait Format: Sync {
    fn access(&self) -> Access;

    /// `base` is the path of `baseUrl`, without a last slash.
    fn path(&self, base: &str, model: &str) -> String;

    fn encode(&self, chat: &Chat<'_>) -> Value;

    /// `None` if the body is not in this format.
    fn decode(&self, body: &Value) -> Option<Reply>;
}

/// How the provider's own SDK reaches it.
pub struct Access {
    pub base_url: &'static str,
    /// The first that is set holds the key.
    pub key_variables: &'static [&'static str],
    /// The header's name, and what goes before the key.
    pub key_header: (&'static str, &'static str),
    pub headers: &'static [(&'static str, &'static str)],
}

pub(super) const BEARER: (&str, &str) = ("authorization", "Bearer ");
