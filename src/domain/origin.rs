//! The call that a request was made in, and the person whom the agent made that call for.

use serde::{Deserialize, Serialize};

/// A call that a request may belong to.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin {
    /// The tool, prompt or resource.
    pub tool: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

/// Where a request stands among those of its call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallPlace {
    /// Of the call, or of the oldest if the request may belong to several.
    pub id: String,
    /// Counts from 1, refused requests included. Among several calls it is the average, rounded up.
    pub number: u32,
    pub possible_calls: u32,
    /// The number of the last request of its round, if that has several.
    pub last_in_round: Option<u32>,
}

impl CallPlace {
    /// In hex digits.
    pub const ID_LENGTH: usize = 16;
}

/// Stands for all calls that name no user, where users are counted apart.
pub const NO_USER: &str = "";
pub const MAX_USER_BYTES: usize = 256;

/// An end user's name as it is recorded, unless it is blank. A long one ends in a digest, so that no two
/// users become one.
pub fn user_name(text: &str) -> Option<String> {
    const DIGEST_BYTES: usize = 16;
    let text = text.trim();
    if text.len() <= MAX_USER_BYTES {
        return (!text.is_empty()).then(|| text.into());
    }
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    let digest: String =
        digest.as_ref().iter().take(DIGEST_BYTES).map(|byte| format!("{byte:02x}")).collect();
    Some(format!("{}~{digest}", &text[..text.floor_char_boundary(MAX_USER_BYTES - 1 - digest.len())]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_stay_apart_and_a_recorded_name_is_its_own_name() {
        let [one, other] = ["a", "b"].map(|end| user_name(&("é".repeat(200) + end)).unwrap());
        assert!(one != other && one.len() <= MAX_USER_BYTES);
        assert_eq!(user_name(&one), Some(one));
        assert_eq!((user_name(" dana\n").as_deref(), user_name(" ")), (Some("dana"), None));
    }
}
