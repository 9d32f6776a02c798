//! The record of one request. It has no place for a prompt, an answer or anyone's free text.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Api, Door, Mode, Name, Reason, Stage, Usd, Verdict, Who};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub id: String,
    pub time: Timestamp,
    #[serde(flatten)]
    pub who: Who,
    pub labels: BTreeMap<String, String>,
    pub tool: Option<String>,
    pub door: Door,
    /// Only at the direct door.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api: Option<Api>,
    pub mode: Mode,
    pub outcome: Ending,
    pub reason: Option<Reason>,
    pub messages: Option<usize>,
    pub max_tokens_requested: Option<u64>,
    pub max_tokens_applied: Option<u64>,
    pub model: Option<Name>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// Whether some of the tokens are the worst case, because the real count is not known.
    pub estimated: bool,
    pub cost_usd: Option<Usd>,
    pub decisions: Vec<Decided>,
    pub duration_ms: u64,
    pub trace_id: Option<String>,
    /// How many refusals this row stands for, if it was merged from those of a flood.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

impl Row {
    /// A peer chooses the tool's name, so its length in rows and jobs is bounded.
    pub const MAX_TOOL_LENGTH: usize = 256;

    /// For a request that begins now.
    pub fn new(who: Who, door: Door, mode: Mode) -> Self {
        Self {
            id: crate::mcp::build::token(),
            time: Timestamp::now(),
            who,
            labels: BTreeMap::new(),
            tool: None,
            door,
            api: None,
            mode,
            outcome: Ending::Refused,
            reason: None,
            messages: None,
            max_tokens_requested: None,
            max_tokens_applied: None,
            model: None,
            input_tokens: None,
            output_tokens: None,
            estimated: false,
            cost_usd: None,
            decisions: Vec::new(),
            duration_ms: 0,
            trace_id: None,
            count: None,
        }
    }

    /// Adds one model call. A request that took several has their sum, under the last one's model.
    pub fn charge(&mut self, model: &Name, input: u64, output: u64, cost: Option<Usd>, estimated: bool) {
        self.model = Some(model.clone());
        self.input_tokens = Some(self.input_tokens.unwrap_or(0).saturating_add(input));
        self.output_tokens = Some(self.output_tokens.unwrap_or(0).saturating_add(output));
        self.cost_usd = self.cost_usd.into_iter().chain(cost).reduce(|a, b| a + b);
        self.estimated |= estimated;
    }

    /// Adds what an earlier try at the same request was charged.
    pub fn add_charges_of(&mut self, earlier: &Self) {
        if let Some(model) = self.model.clone().or_else(|| earlier.model.clone()) {
            let (input, output) = (earlier.input_tokens.unwrap_or(0), earlier.output_tokens.unwrap_or(0));
            self.charge(&model, input, output, earlier.cost_usd, earlier.estimated);
        }
    }

    pub fn end(&mut self, refused_for: Option<Reason>) {
        (self.outcome, self.reason) =
            (refused_for.map_or(Ending::Answered, |_| Ending::Refused), refused_for);
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::Display,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Ending {
    Answered,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decided {
    pub stage: Stage,
    pub approver: Name,
    pub by: Option<String>,
    pub verdict: Verdict,
    pub edited: bool,
}

impl Decided {
    pub const MAX_BY_LENGTH: usize = 128;
}
