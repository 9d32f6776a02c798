//! The keys of a call, from its query and its body together.
//!
//! A scope that was overlooked would mean everything, so it may be in either, and `finish` refuses any
//! key that is left over.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::config::Period;
use crate::console::error::ApiError;
use crate::domain::Scope;

pub(super) struct Input(Map<String, Value>);

impl Input {
    pub(super) fn read(query: &str, body: &[u8]) -> Result<Self, ApiError> {
        let mut members: Map<String, Value> = match body {
            [] => Map::new(),
            body => serde_json::from_slice(body)
                .map_err(|_| ApiError::invalid("The body is not a JSON object."))?,
        };
        for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
            if members.insert(key.to_string(), value.into()).is_some() {
                return Err(ApiError::invalid(format!("`{key}` is given twice.")));
            }
        }
        Ok(Self(members))
    }

    /// A query has only text, so `"5"` is a number too.
    pub(super) fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, ApiError> {
        let Some(value) = self.0.remove(key) else { return Ok(None) };
        let unquoted =
            |error| value.as_str().and_then(|text| serde_json::from_str(text).ok()).map(Some).ok_or(error);
        Option::<T>::deserialize(&value)
            .or_else(unquoted)
            .map_err(|error| ApiError::invalid(format!("`{key}`: {error}")))
    }

    pub(super) fn scope(&mut self) -> Result<Scope, ApiError> {
        Ok(Scope { server: self.take("server")?, user: self.take("user")?, ..self.agent()? })
    }

    /// From `namespace` and `agent`.
    pub(super) fn agent(&mut self) -> Result<Scope, ApiError> {
        let scope = Scope { namespace: self.take("namespace")?, ..Scope::default() };
        match self.take::<String>("agent")? {
            Some(agent) => {
                scope.with_agent(&agent).map_err(|fault| ApiError::invalid(format!("`agent`: {fault}")))
            }
            None => Ok(scope),
        }
    }

    /// From `for`, a length of time, or from `until`.
    pub(super) fn expiry(&mut self) -> Result<Option<Timestamp>, ApiError> {
        let now = Timestamp::now();
        match (self.take::<Period>("for")?, self.take::<Timestamp>("until")?) {
            (Some(_), Some(_)) => Err(ApiError::invalid("Give `for` or `until`, and not both.")),
            (Some(period), None) => now.checked_add(period.0).map(Some).map_err(ApiError::invalid),
            (None, Some(until)) if until <= now => Err(ApiError::invalid("`until` has passed.")),
            (None, until) => Ok(until),
        }
    }

    pub(super) fn finish(self) -> Result<(), ApiError> {
        self.0
            .keys()
            .next()
            .map_or(Ok(()), |key| Err(ApiError::invalid(format!("`{key}` is not a key of this call."))))
    }
}
