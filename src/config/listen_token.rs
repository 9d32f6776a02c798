//! `listenToken`: a secret first segment of the path, which keeps a server from passing for the agent.

use anyhow::ensure;
use subtle::ConstantTimeEq;

use super::Template;

const MIN_LENGTH: usize = 16;

pub struct ListenToken(String);

impl ListenToken {
    pub fn resolve(setting: &Template) -> anyhow::Result<Self> {
        let token = setting.resolve()?.trim().to_owned();
        ensure!(
            token.len() >= MIN_LENGTH && token.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)),
            "must be at least {MIN_LENGTH} letters, digits, `-` or `_`, such as `openssl rand -hex 16` prints"
        );
        Ok(Self(token))
    }

    /// The rest of `path`, if its first segment is this token.
    pub fn strip_from<'a>(&self, path: &'a str) -> Option<&'a str> {
        let (given, rest) = path.strip_prefix('/')?.split_at_checked(self.0.len())?;
        bool::from(given.as_bytes().ct_eq(self.0.as_bytes()))
            .then_some(rest)
            .filter(|rest| rest.starts_with('/'))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}
