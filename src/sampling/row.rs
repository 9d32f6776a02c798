//! The record of one request. It has no place for a prompt, an answer or anyone's free text.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Door, Mode, Name, Reason, Stage, Verdict, Who};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename = "agent.sampling", rename_all = "camelCase")]
pub struct Row {
    pub id: String,
    pub time: Timestamp,
    #[serde(flatten)]
    pub who: Who,
    pub tool: Option<String>,
    pub door: Door,
    pub mode: Mode,
    pub outcome: Ending,
    pub reason: Option<Reason>,
    pub messages: Option<usize>,
    pub max_tokens_requested: Option<u64>,
    pub max_tokens_applied: Option<u64>,
    pub model: Option<Name>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub decisions: Vec<Decided>,
    pub duration_ms: u64,
    pub trace_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::Display)]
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
