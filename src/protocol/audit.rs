//! The audit record, and how its pages are asked for.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::domain::{Change, Ending, Measure, Name, Reason, Row, Scope, written_as_text};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "event")]
pub enum Record {
    #[serde(rename = "agent.sampling")]
    Sampling(Box<Row>),
    #[serde(rename = "control.changed")]
    Control(Change),
    #[serde(rename = "settings.changed")]
    Settings(SettingsChange),
    #[serde(rename = "budget.warning")]
    Budget(BudgetWarning),
}

/// Spending has reached a budget's `warnAt`. There is one for each share of a budget in each window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetWarning {
    pub id: String,
    pub time: Timestamp,
    pub budget: Name,
    /// Whose share of the budget it is.
    #[serde(flatten)]
    pub share: Scope,
    pub measure: Measure,
    pub used: f64,
    pub limit: f64,
    pub resets: Timestamp,
}

/// A record, with its place in the audit record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored(pub Cursor, pub Record);

/// A keeper has loaded settings that differ from the last that it had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingsChange {
    pub id: String,
    pub time: Timestamp,
    pub file: String,
    /// Of `agents`, `budgets`, `models`, `policy`, `retention` and `servers`.
    pub changed: Vec<String>,
    /// Of each of those as it now is. The settings themselves may hold secrets.
    pub digests: BTreeMap<String, String>,
}

/// A place in the audit record: a log entry, and an event within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cursor(pub u64, pub usize);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AuditQuery {
    pub scope: Scope,
    /// If set, nothing outside these namespaces is shown.
    pub namespaces: Option<Vec<Name>>,
    pub id: Option<String>,
    pub tool: Option<String>,
    pub model: Option<Name>,
    pub outcome: Option<Ending>,
    pub reason: Option<Reason>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub oldest_first: bool,
    /// Where the page before this one ended.
    pub cursor: Option<Cursor>,
    pub limit: usize,
}

/// A page may be short, or empty, and still have a next one: the work for each is bounded.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditPage {
    pub items: Vec<Stored>,
    pub next_cursor: Option<Cursor>,
    /// Where records that are stored from now on begin.
    pub end: Cursor,
    /// The id of the store, outside which its cursors mean nothing.
    pub store: Option<String>,
}

/// Serde's own reader would copy each record into a tree to look for its tag, which is always written first.
impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(RecordVisitor)
    }
}

struct RecordVisitor;

impl<'de> Visitor<'de> for RecordVisitor {
    type Value = Record;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a record that begins with its `event`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Record, A::Error> {
        let tag = map.next_entry::<String, String>()?.filter(|(key, _)| key == "event");
        let ((_, event), rest) =
            (tag.ok_or_else(|| Error::missing_field("event"))?, MapAccessDeserializer::new(map));
        match &*event {
            "agent.sampling" => Deserialize::deserialize(rest).map(Record::Sampling),
            "control.changed" => Deserialize::deserialize(rest).map(Record::Control),
            "settings.changed" => Deserialize::deserialize(rest).map(Record::Settings),
            "budget.warning" => Deserialize::deserialize(rest).map(Record::Budget),
            _ => Err(Error::custom("its `event` is unknown")),
        }
    }
}

impl Record {
    pub fn id(&self) -> &str {
        match self {
            Self::Sampling(row) => &row.id,
            Self::Control(change) => &change.id,
            Self::Settings(change) => &change.id,
            Self::Budget(warning) => &warning.id,
        }
    }

    pub fn time(&self) -> Timestamp {
        match self {
            Self::Sampling(row) => row.time,
            Self::Control(change) => change.time,
            Self::Settings(change) => change.time,
            Self::Budget(warning) => warning.time,
        }
    }
}

impl fmt::Display for BudgetWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { budget, measure, used, limit, resets, .. } = self;
        write!(f, "budget `{budget}` has used {used} of {limit} {measure}, and resets at {resets}")
    }
}

impl FromStr for Cursor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A record's own cursor goes on with the start of its id.
        let mut parts = text.trim().splitn(3, '-');
        let mut read = || Some(Self(parts.next()?.parse().ok()?, parts.next()?.parse().ok()?));
        read().ok_or_else(|| format!("{text:?} is not a cursor from an earlier page or record"))
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

written_as_text!(Cursor);
