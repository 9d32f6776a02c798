//! What the keeper tells operators: usage, and its status.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::domain::{Attempt, Controls, Ending, Measure, Name, Row, Scope, Usd, written_as_text};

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
    Tool,
    User,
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
    /// Model calls whose tokens are an estimate.
    pub estimated: u64,
    /// Calls of a model without a price, which are missing from the cost.
    pub unpriced: u64,
    /// The part of the input that was read from a provider's cache.
    #[serde(default)]
    pub cached_tokens: u64,
    /// The part of the cost that is an estimate.
    #[serde(default)]
    pub estimated_usd: Usd,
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
    /// The budget's `match`, if the scope cannot say all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counting: Option<String>,
    pub measure: Measure,
    /// Reservations included.
    pub used: f64,
    pub limit: f64,
    pub resets: Timestamp,
}

impl BudgetUse {
    pub fn ratio(&self) -> f64 {
        if self.limit > 0.0 { self.used / self.limit } else { 1.0 }
    }
}

impl Totals {
    /// Counts the request, and nothing that it used.
    pub fn of_request(row: &Row) -> Self {
        match row.outcome {
            Ending::Answered => Self { answered: 1, ..Self::default() },
            Ending::Refused => Self { refused: row.count.unwrap_or(1), ..Self::default() },
        }
    }

    pub fn of_attempt(attempt: &Attempt) -> Self {
        let (tokens, cost_usd) = (attempt.tokens.unwrap_or_default(), attempt.cost_usd.unwrap_or_default());
        Self {
            input_tokens: tokens.input,
            output_tokens: tokens.output,
            cached_tokens: tokens.cached,
            cost_usd,
            estimated_usd: if attempt.estimated { cost_usd } else { Usd::default() },
            estimated: attempt.estimated.into(),
            unpriced: (attempt.cost_usd.is_none() && tokens.input.max(tokens.output) > 0).into(),
            ..Self::default()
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
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.estimated_usd = self.estimated_usd + other.estimated_usd;
    }
}

impl FromStr for Dimension {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let label = text
            .split_once([':', '='])
            .filter(|(kind, key)| kind.eq_ignore_ascii_case("label") && !key.is_empty());
        let fixed =
            [Self::Namespace, Self::Agent, Self::Server, Self::Model, Self::Tool, Self::User, Self::Day];
        let found = label
            .map(|(_, key)| Self::Label(key.into()))
            .or_else(|| fixed.into_iter().find(|fixed| fixed.to_string().eq_ignore_ascii_case(text)));
        found.ok_or_else(|| {
            format!("{text:?} is not one of: namespace, agent, server, model, tool, user, day, label:KEY")
        })
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespace => f.write_str("namespace"),
            Self::Agent => f.write_str("agent"),
            Self::Server => f.write_str("server"),
            Self::Model => f.write_str("model"),
            Self::Tool => f.write_str("tool"),
            Self::User => f.write_str("user"),
            Self::Day => f.write_str("day"),
            Self::Label(key) => write!(f, "label:{key}"),
        }
    }
}

written_as_text!(Dimension);
