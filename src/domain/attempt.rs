//! One try at a model, as a row has it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Amount, Name, Tokens, Usd, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub model: Name,
    pub outcome: AttemptOutcome,
    /// Why it gave no answer, in Sluice's own words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// It reached no worker, and so counts in no budget.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsent: bool,
    /// `None` if it was not billed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Tokens>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<Usd>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub estimated: bool,
    /// When the keeper decided on the request's next attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_admission_time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AttemptOutcome {
    Answered,
    /// The server's next model was worth a try.
    Failed,
    /// Its worker or its keeper went silent.
    Lost,
    /// The request ended while it was under way.
    Abandoned,
    /// A budget had no room for it, and named a fallback.
    Skipped,
}

impl Attempt {
    /// One that is billed nothing.
    pub fn new(model: Name, outcome: AttemptOutcome) -> Self {
        Self {
            model,
            outcome,
            cause: None,
            unsent: false,
            tokens: None,
            cost_usd: None,
            estimated: false,
            next_admission_time: None,
        }
    }

    pub fn billed(self, tokens: Tokens, cost_usd: Option<Usd>, estimated: bool) -> Self {
        Self { tokens: Some(tokens), cost_usd, estimated, ..self }
    }

    /// What budgets count.
    pub fn amount(&self) -> Amount {
        let Tokens { input, output, .. } = self.tokens.unwrap_or_default();
        if self.unsent { Amount::default() } else { Amount::of_one_call(input, output, self.cost_usd) }
    }
}
