use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

/// The name of a namespace, agent, server, model or approver. It is safe as one token of a subject,
/// as a label and in a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Name(Arc<str>);

impl Name {
    pub const MAX_LENGTH: usize = 128;

    /// The nearest name to any text.
    pub fn nearest(text: &str) -> Self {
        let name: String =
            text.chars().take(Self::MAX_LENGTH).map(|c| if Self::allows(c) { c } else { '_' }).collect();
        Self(if name.is_empty() { "_".into() } else { name.into() })
    }

    fn allows(c: char) -> bool {
        c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if (1..=Self::MAX_LENGTH).contains(&text.len()) && text.chars().all(Self::allows) {
            return Ok(Self(text.into()));
        }
        let (most, nearest) = (Self::MAX_LENGTH, Self::nearest(text));
        Err(format!("{text:?} is not a name: use 1 to {most} letters, digits, `_` or `-`, as in `{nearest}`"))
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// So that the text is not copied twice.
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);
        Text::deserialize(deserializer)?.0.parse().map_err(D::Error::custom)
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Who is charged for a request: one agent's use of one server.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Who {
    pub namespace: Name,
    pub agent: Name,
    pub server: Name,
}

impl Who {
    /// From the last three tokens of a subject.
    pub fn from_subject(subject: &str) -> Option<Self> {
        let mut tokens = subject.rsplit('.').map(str::parse);
        let mut next = || tokens.next()?.ok();
        Some(Self { server: next()?, agent: next()?, namespace: next()? })
    }
}

/// As the last three tokens of a subject.
impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.namespace, self.agent, self.server)
    }
}
