//! What the keeper tells operators: the audit record, usage, and its status.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::domain::{Change, Controls, Ending, Measure, Name, Reason, Row, Scope, Usd};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event")]
pub enum Record {
    #[serde(rename = "agent.sampling")]
    Sampling(Box<Row>),
    #[serde(rename = "control.changed")]
    Control(Change),
    #[serde(rename = "settings.changed")]
    Settings(SettingsChange),
}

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

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Changed {
    /// All that are now in force.
    pub controls: Controls,
    /// Why the change's scope may be a mistake.
    pub unmatched: Option<String>,
    pub last_used: Option<Timestamp>,
    pub problem: Option<String>,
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
    pub items: Vec<Record>,
    pub next_cursor: Option<Cursor>,
    /// Where records that are stored from now on begin.
    pub end: Cursor,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UsageQuery {
    /// UTC days, both included.
    pub from: Date,
    pub to: Date,
    pub by: Vec<Dimension>,
    pub scope: Scope,
    /// If set, nothing outside these namespaces is counted.
    pub namespaces: Option<Vec<Name>>,
    /// Lines to skip, for the pages after the first.
    pub offset: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Dimension {
    Namespace,
    Agent,
    Server,
    Model,
    Day,
    Label(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UsageReport {
    /// Each has a value for every dimension of the query, and they are sorted by those.
    pub lines: Vec<(Vec<String>, Totals)>,
    pub has_more: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub answered: u64,
    pub refused: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: Usd,
    /// Requests whose tokens are an estimate.
    pub estimated: u64,
    /// Requests that used a model without a price, and so are missing from the cost.
    pub unpriced: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub store: String,
    /// Why sampling is refused, and what to do.
    pub problem: Option<String>,
    /// When a proxy last used it, to within five minutes.
    pub last_used: Option<Timestamp>,
    pub size: Option<StoreSize>,
    #[serde(flatten)]
    pub controls: Controls,
    /// The fullest first.
    pub budgets: Vec<BudgetUse>,
    /// Model calls that are reserved and not yet settled.
    pub in_flight: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoreSize {
    pub bytes: u64,
    /// What it may still grow by, if that is known.
    pub free: Option<u64>,
}

impl StoreSize {
    pub fn used_ratio(self) -> Option<f64> {
        self.free.map(|free| self.bytes as f64 / self.bytes.saturating_add(free).max(1) as f64)
    }
}

/// One limit of one budget, for one of those that it counts apart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BudgetUse {
    pub name: Name,
    pub scope: Scope,
    pub measure: Measure,
    /// Reservations included.
    pub used: f64,
    pub limit: f64,
    pub resets: Timestamp,
}

impl Record {
    pub fn id(&self) -> &str {
        match self {
            Self::Sampling(row) => &row.id,
            Self::Control(change) => &change.id,
            Self::Settings(change) => &change.id,
        }
    }

    pub fn time(&self) -> Timestamp {
        match self {
            Self::Sampling(row) => row.time,
            Self::Control(change) => change.time,
            Self::Settings(change) => change.time,
        }
    }
}

impl BudgetUse {
    pub fn ratio(&self) -> f64 {
        if self.limit > 0.0 { self.used / self.limit } else { 1.0 }
    }
}

impl Totals {
    pub fn of(row: &Row) -> Self {
        let (input_tokens, output_tokens) = (row.input_tokens.unwrap_or(0), row.output_tokens.unwrap_or(0));
        Self {
            answered: (row.outcome == Ending::Answered).into(),
            refused: if row.outcome == Ending::Refused { row.count.unwrap_or(1) } else { 0 },
            input_tokens,
            output_tokens,
            cost_usd: row.cost_usd.unwrap_or_default(),
            estimated: row.estimated.into(),
            unpriced: (row.cost_usd.is_none() && input_tokens.max(output_tokens) > 0).into(),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.answered += other.answered;
        self.refused = self.refused.saturating_add(other.refused);
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cost_usd = self.cost_usd + other.cost_usd;
        self.estimated += other.estimated;
        self.unpriced += other.unpriced;
    }
}

impl FromStr for Cursor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text
            .split_once('-')
            .and_then(|(entry, event)| Some(Self(entry.parse().ok()?, event.parse().ok()?)));
        parts.ok_or_else(|| format!("{text:?} is not a cursor from an earlier page"))
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

impl FromStr for Dimension {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let label = text
            .split_once([':', '='])
            .filter(|(kind, key)| kind.eq_ignore_ascii_case("label") && !key.is_empty());
        let fixed = [Self::Namespace, Self::Agent, Self::Server, Self::Model, Self::Day];
        let found = label
            .map(|(_, key)| Self::Label(key.into()))
            .or_else(|| fixed.into_iter().find(|fixed| fixed.to_string().eq_ignore_ascii_case(text)));
        found
            .ok_or_else(|| format!("{text:?} is not one of: namespace, agent, server, model, day, label:KEY"))
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespace => f.write_str("namespace"),
            Self::Agent => f.write_str("agent"),
            Self::Server => f.write_str("server"),
            Self::Model => f.write_str("model"),
            Self::Day => f.write_str("day"),
            Self::Label(key) => write!(f, "label:{key}"),
        }
    }
}

macro_rules! written_as_text {
    ($($type:ty),*) => {$(
        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> Self {
                value.to_string()
            }
        }
    )*};
}

written_as_text!(Cursor, Dimension);
