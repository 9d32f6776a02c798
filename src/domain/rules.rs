//! The rules that one sampling request is held to.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Mode, Name};

/// What a prompt may hold besides text.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Allow {
    Tools,
    Images,
    Audio,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SamplingRules {
    /// The one in force, overrides included.
    pub mode: Mode,
    pub max_tokens: u32,
    pub timeout: Duration,
    pub models: Vec<Name>,
    pub approvers: Vec<Name>,
    pub reviewers: Vec<Name>,
    pub allow: Vec<Allow>,
    /// Whether the file has the screen look at its prompts. No override of the mode changes that.
    pub is_screened: bool,
}
