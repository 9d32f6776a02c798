//! What a server says when it refuses a request for its token: the `WWW-Authenticate` header.

use std::fmt;

use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, StatusCode};
use http_auth::ChallengeParser;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::config::is_scope;

const MAX_SCOPES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Challenge {
    /// The token is good, but does not allow this request.
    pub(super) lacks_scope: bool,
    pub(super) metadata_url: Option<String>,
    pub(super) scopes: Scopes,
}

impl Challenge {
    /// `None` unless another token could change the answer.
    pub fn of(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return None;
        }
        let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let mut challenges = values.flat_map(|value| ChallengeParser::new(value).map_while(Result::ok));
        let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let parameter = |wanted: &str| {
            let (_, value) =
                bearer.as_ref()?.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
            Some(value.to_unescaped())
        };
        let lacks_scope = parameter("error").is_some_and(|error| error == "insufficient_scope");
        (status == StatusCode::UNAUTHORIZED || lacks_scope).then(|| Self {
            lacks_scope,
            metadata_url: parameter("resource_metadata"),
            scopes: parameter("scope").unwrap_or_default().split(' ').collect(),
        })
    }
}

/// In the order in which they were named. Anything that is not a scope is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Scopes(IndexSet<String>);

impl Scopes {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub(super) fn union(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }

    pub(super) fn includes(&self, other: &Self) -> bool {
        self.0.is_superset(&other.0)
    }
}

impl<T: AsRef<str>> FromIterator<T> for Scopes {
    fn from_iter<I: IntoIterator<Item = T>>(scopes: I) -> Self {
        let scopes = scopes.into_iter().map(|scope| scope.as_ref().to_owned());
        let mut scopes: IndexSet<_> = scopes.filter(|scope| is_scope(scope)).collect();
        scopes.truncate(MAX_SCOPES);
        Self(scopes)
    }
}

impl fmt::Display for Scopes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn challenge(status: u16, values: &[&str]) -> Option<Challenge> {
        let headers = values.iter().map(|value| (WWW_AUTHENTICATE, value.parse().unwrap())).collect();
        Challenge::of(StatusCode::from_u16(status).unwrap(), &headers)
    }

    #[test]
    fn only_the_parameters_of_the_bearer_challenge_count() {
        let bearer =
            r#"Basic scope="no", bearer realm="scope=\"no\", x", Scope="a  b a", resource_metadata="/m""#;
        let found = challenge(401, &["Negotiate YWJj==", bearer]).unwrap();
        assert_eq!((found.scopes.to_string(), found.metadata_url), ("a b".into(), Some("/m".into())));
    }

    #[test]
    fn a_403_is_a_challenge_only_for_a_scope() {
        assert!(challenge(403, &[r#"Bearer error="insufficient_scope""#]).unwrap().lacks_scope);
        assert_eq!(challenge(403, &["Bearer"]), None);
        assert_eq!(challenge(401, &["Bearer \""]), Some(Challenge::default()));
    }
}
