//! What the rules ask about a prompt. It holds none of the prompt's words, so rows can keep it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Allow, Name, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PromptShape {
    /// The UTF-8 size of all that a model reads.
    pub bytes: u64,
    /// The most tokens that it can be, which is what budgets reserve.
    pub worst_tokens: u64,
    /// The part of those that is audio.
    #[serde(skip_serializing_if = "is_default")]
    pub audio_tokens: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub embedding: bool,
    /// What it has besides text.
    #[serde(skip_serializing_if = "is_default")]
    pub needs: Vec<Allow>,
    /// The digest of each hint, or of the embedding model's name. They let a replay try other models' names.
    #[serde(skip_serializing_if = "is_default")]
    pub hints: Vec<u32>,
    /// Those of the server's models that a hint fits, each with the place of the first such hint.
    #[serde(skip)]
    pub hinted: BTreeMap<Name, usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub priorities: Priorities,
    /// Those of the server's models that are a peer of the request, and cannot be asked.
    #[serde(skip_serializing_if = "is_default")]
    pub unreachable: Vec<Name>,
}

impl PromptShape {
    /// Too short to hold a peer's words, and long enough to tell models apart.
    pub fn digest(hint: &str) -> u32 {
        let digest = ring::digest::digest(&ring::digest::SHA256, hint.as_bytes());
        digest.as_ref().first_chunk().map_or(0, |bytes| u32::from_be_bytes(*bytes))
    }
}

/// Each from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Priorities {
    pub cost: f64,
    pub speed: f64,
    pub intelligence: f64,
}
