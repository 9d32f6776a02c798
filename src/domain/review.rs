//! What an approver is asked about, and what it can say.

use serde::{Deserialize, Serialize};

/// What a review is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    Prompt,
    Answer,
}

/// Read only from a string, since serde would also take `{"allow":null}` for `allow`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum Verdict {
    Allow,
    Deny,
    Escalate,
}

impl TryFrom<String> for Verdict {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match &*text {
            "allow" => Ok(Self::Allow),
            "deny" => Ok(Self::Deny),
            "escalate" => Ok(Self::Escalate),
            _ => Err("expected `allow`, `deny` or `escalate`"),
        }
    }
}
