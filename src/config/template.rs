use std::fmt;
use std::str::FromStr;

use anyhow::{Context, bail};
use http::{HeaderMap, HeaderName, HeaderValue};
use indexmap::IndexMap;
use url::Url;

use crate::domain::Name;

/// Text that may name environment variables, as `${VAR}` or `${VAR:-fallback}`; `$${` is a plain
/// `${`. Only the role that uses the value resolves it, so that a sidecar needs no provider key.
#[derive(Clone, PartialEq, Eq)]
pub struct Template(Vec<Part>);

#[derive(Clone, PartialEq, Eq)]
enum Part {
    Text(String),
    Variable { name: String, fallback: Option<String> },
}

impl Template {
    /// Text to be taken as it is, such as an argument that a shell has already expanded.
    pub fn literal(text: impl Into<String>) -> Self {
        Self(vec![Part::Text(text.into())])
    }

    pub fn variable(name: &str) -> Self {
        Self(vec![Part::Variable { name: name.into(), fallback: None }])
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Variable { name, .. } => Some(name.as_str()),
            Part::Text(_) => None,
        })
    }

    pub fn resolve(&self) -> anyhow::Result<String> {
        let resolve = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Variable { name, fallback } => {
                let value = std::env::var(name).ok().filter(|value| !value.is_empty() || fallback.is_none());
                value
                    .or(fallback.clone())
                    .with_context(|| format!("the environment variable {name} is not set"))
            }
        };
        self.0.iter().map(resolve).collect()
    }

    pub fn resolve_name(&self) -> anyhow::Result<Name> {
        self.resolve()?.parse().map_err(anyhow::Error::msg)
    }

    /// The errors leave out the text, since a URL may hold a key.
    pub fn resolve_url(&self) -> anyhow::Result<Url> {
        match Url::parse(&self.resolve()?) {
            Ok(url) if !matches!(url.scheme(), "http" | "https") => {
                bail!("must start with http:// or https://")
            }
            Ok(url) if url.password().is_some() || !url.username().is_empty() => {
                bail!("cannot hold a user or a password; put them in an Authorization header")
            }
            Ok(url) => Ok(url),
            Err(error) => bail!("is not a URL such as http://127.0.0.1:3000/path ({error})"),
        }
    }

    /// The fault that `resolve` finds, if it can be found without the environment.
    pub(super) fn fault<T>(&self, resolve: impl Fn(&Self) -> anyhow::Result<T>) -> Option<anyhow::Error> {
        self.variables().next().is_none().then(|| resolve(self).err())?
    }
}

/// Marked as sensitive, and without the line end that a value pasted from a file may have.
pub fn resolve_headers(headers: &IndexMap<String, Template>) -> anyhow::Result<HeaderMap> {
    let resolve = |name: &str, value: &Template| {
        let mut value = HeaderValue::from_str(value.resolve()?.trim())?;
        value.set_sensitive(true);
        anyhow::Ok((name.parse::<HeaderName>()?, value))
    };
    headers
        .iter()
        .map(|(name, value)| resolve(name, value).with_context(|| format!("header {name:?}")))
        .collect()
}

impl FromStr for Template {
    type Err = String;

    fn from_str(mut text: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some((before, after)) = text.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                parts.push(Part::Text(format!("{before}${{")));
                text = after;
                continue;
            }
            let (inside, rest) =
                after.split_once('}').ok_or("has `${` with no `}`; write `$${` for a plain `${`")?;
            let (name, fallback) =
                inside.split_once(":-").map_or((inside, None), |(name, or)| (name, Some(or.into())));
            if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                return Err("has a `${...}` that is neither `${VAR}` nor `${VAR:-fallback}`".into());
            }
            parts.extend([Part::Text(before.into()), Part::Variable { name: name.into(), fallback }]);
            text = rest;
        }
        parts.push(Part::Text(text.into()));
        Ok(Self(parts))
    }
}

/// Leaves out the text, which may be a key.
impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Template(..)")
    }
}
