//! Where an agent's call names the end user whom it is for.

use http::{HeaderMap, HeaderName};
use schemars::JsonSchema;
use serde::Deserialize;

use super::fault_list::FaultList;
use crate::domain::user_name;
use crate::mcp::{Frame, json, replace_lone_surrogates};

/// Their values would be recorded.
const SECRET_HEADERS: [&str; 5] =
    ["authorization", "proxy-authorization", "cookie", "x-api-key", "mcp-session-id"];

#[derive(Clone, Debug, PartialEq)]
pub enum UserSource {
    Header(HeaderName),
    Meta(String),
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct UserKeys {
    /// An HTTP header of the agent's call, such as X-User.
    header: Option<String>,
    /// A key of the call's `_meta`.
    meta: Option<String>,
}

impl UserSource {
    /// One user or none, unless the call has the header twice. It then counts for each.
    pub fn users(&self, call: &Frame, headers: &HeaderMap) -> Vec<String> {
        let mut users: Vec<_> = match self {
            Self::Header(name) => {
                let values = headers.get_all(name).iter();
                values.filter_map(|value| user_name(&String::from_utf8_lossy(value.as_bytes()))).collect()
            }
            Self::Meta(key) => {
                let value =
                    call.meta().get(key).filter(|value| *value != "null").map(replace_lone_surrogates);
                // An id may well be a number.
                Vec::from_iter(
                    value.and_then(|value| user_name(json::string(&value).as_ref().unwrap_or(&value))),
                )
            }
        };
        users.sort();
        users.dedup();
        users
    }
}

impl UserKeys {
    pub(super) fn resolve(&self, faults: &mut FaultList) -> Option<UserSource> {
        let source = match (self.header.as_deref().map(str::parse::<HeaderName>), &self.meta) {
            (Some(Ok(name)), None) if SECRET_HEADERS.contains(&name.as_str()) => {
                Err("its `header` holds a secret, which rows would record")
            }
            (Some(name), None) => {
                name.map(UserSource::Header).or(Err("its `header` is not the name of a header"))
            }
            (None, Some(key)) => Ok(UserSource::Meta(key.clone())),
            _ => Err("needs either `header` or `meta`, as in {header: X-User}"),
        };
        source.map_err(|fault| faults.add("user", fault)).ok()
    }
}
