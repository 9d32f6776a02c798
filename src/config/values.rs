//! Settings that are written as text: durations, sizes, addresses, names and paths.

use std::borrow::Cow;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::{AgentPattern, Template};
use crate::domain::Name;

macro_rules! formats {
    ($($type:ty: $format:literal $schema:tt,)*) => {
        /// Whether `text` is good for a schema's `format`.
        pub(super) fn check(format: &str, text: &str) -> Result<(), String> {
            match format {
                $($format => text.parse::<$type>().map(drop),)*
                _ => Ok(()),
            }
        }

        $(impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                $format.into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                let mut schema = json_schema!($schema);
                schema.insert("format".into(), $format.into());
                schema
            }
        })*
    };
}

formats! {
    Name: "name" {"type": "string", "pattern": "^[A-Za-z0-9_-]+$"},
    AgentPattern: "agent" {"type": "string"},
    Template: "template" {"type": ["string", "number", "boolean"]},
    Period: "period" {"type": "string"},
    Size: "size" {"type": ["string", "integer"]},
    Address: "address" {"type": ["string", "integer"]},
}

macro_rules! from_text {
    ($($type:ty),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

from_text!(Template, Period, Size, Address);

/// A length of time, such as `90s`, `5m` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const LONGEST: Duration = Duration::from_hours(24 * 3660);
        let span = text.trim().parse::<jiff::Span>().ok();
        let length = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
        let length = length.and_then(|length| Duration::try_from(length).ok());
        let length = length.filter(|length| !length.is_zero() && *length <= LONGEST);
        length.map(Self).ok_or_else(|| {
            format!(
                "{text:?} is not a length of time; give a unit, as in 30s, 5m, 2h or 90d, up to ten years"
            )
        })
    }
}

/// A number of bytes, such as `32MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub usize);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let (digits, unit) = lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(lower.len()));
        let scale = match unit.trim().trim_end_matches('b') {
            "" => Some(1),
            "k" => Some(1_000),
            "m" => Some(1_000_000),
            "g" => Some(1_000_000_000),
            "ki" => Some(1 << 10),
            "mi" => Some(1 << 20),
            "gi" => Some(1 << 30),
            _ => None,
        };
        let bytes = scale.and_then(|scale| digits.parse::<usize>().ok()?.checked_mul(scale));
        let bytes = bytes.filter(|bytes| (1 << 10..=1 << 40).contains(bytes));
        bytes.map(Self).ok_or_else(|| format!("{text:?} is not a size from 1KiB to 1024GiB, such as 32MiB"))
    }
}

/// Where to listen: `host:port`, or a port alone for loopback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let found = match text.parse::<u16>() {
            Ok(port) => Some(SocketAddr::from(([127, 0, 0, 1], port))),
            Err(_) => text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6)),
        };
        found.map(Self).ok_or_else(|| format!("{text:?} is not an address such as 127.0.0.1:8642"))
    }
}

/// A path of the file: from the file's own folder, or from the home directory after `~/`.
pub(super) fn within(folder: &Path, path: &Path) -> PathBuf {
    path.strip_prefix("~")
        .ok()
        .zip(std::env::home_dir())
        .map_or_else(|| folder.join(path), |(rest, home)| home.join(rest))
}
