//! Providers' wire formats. Each is a pure pair of functions, with the facts that differ beside it.

mod anthropic;
mod gemini;
mod ollama;
mod openai;

use serde_json::Value;

pub(super) use self::anthropic::Anthropic;
pub(super) use self::gemini::Gemini;
pub(super) use self::ollama::Ollama;
pub(super) use self::openai::OpenAi;
use super::chat::Chat;
use super::reply::Reply;

pub(super) trait Format: Sync {
    fn access(&self) -> Access;

    /// `base` is the path of `baseUrl`, without a last slash.
    fn path(&self, base: &str, model: &str) -> String;

    fn encode(&self, chat: &Chat<'_>) -> Value;

    /// `None` if the body is not in this format.
    fn decode(&self, body: &Value) -> Option<Reply>;
}

/// How the provider's own SDK reaches it.
pub(super) struct Access {
    pub(super) base_url: &'static str,
    /// The first that is set holds the key.
    pub(super) key_variables: &'static [&'static str],
    /// The header's name, and what goes before the key.
    pub(super) key_header: (&'static str, &'static str),
    pub(super) headers: &'static [(&'static str, &'static str)],
}

const BEARER: (&str, &str) = ("authorization", "Bearer ");

/// Leaves out the members that are null or an empty list, which some endpoints refuse. It goes no
/// deeper, since a tool's schema and arguments must stay as they are.
fn compact(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty()));
    }
    object
}

/// The items of a list that may be missing.
pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn list<T>(items: &[T], encode: impl FnMut(&T) -> Value) -> Vec<Value> {
    items.iter().map(encode).collect()
}

/// The `text` members of `parts`, as one.
fn joined<'a>(parts: impl Iterator<Item = &'a Value>) -> String {
    parts.filter_map(|part| part["text"].as_str()).collect()
}

/// The counts that are there, added up.
fn sum<const N: usize>(counts: [&Value; N]) -> Option<u64> {
    counts.into_iter().filter_map(Value::as_u64).reduce(u64::saturating_add)
}

/// Some endpoints count reasoning only in the total.
fn beyond_input(total: &Value, input: Option<u64>) -> Option<u64> {
    total.as_u64()?.checked_sub(input?)
}
