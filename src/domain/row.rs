//! The record of one request. It has no place for a prompt, an answer or a server's free text.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Api, Attempt, AttemptOutcome, CallPlace, Door, Mode, NO_USER, Name, Origin, PromptShape, Reason, Refusal,
    Stage, Tokens, Usd, Verdict, Who, is_default, user_name,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub id: String,
    pub time: Timestamp,
    #[serde(flatten)]
    pub who: Who,
    pub labels: BTreeMap<String, String>,
    pub tool: Option<String>,
    /// The end user, unless there is none or it may be any of several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number_in_call: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_in_round: Option<u32>,
    /// How many calls it may belong to, if nothing said which.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub possible_calls: Option<u32>,
    /// Their tools and users, if those differ.
    #[serde(default, skip_serializing_if = "is_default")]
    pub candidates: Vec<Origin>,
    pub door: Door,
    /// Only at the direct door.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api: Option<Api>,
    pub mode: Mode,
    /// Whether an operator had set that mode.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overridden: bool,
    pub outcome: Ending,
    pub reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setting: Option<String>,
    pub messages: Option<usize>,
    pub max_tokens_requested: Option<u64>,
    pub max_tokens_applied: Option<u64>,
    /// Unless it was refused unread.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<PromptShape>,
    /// When the keeper held it against the budgets, by the keeper's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admission_time: Option<Timestamp>,
    pub model: Option<Name>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cached_tokens: u64,
    /// Whether some of the tokens are the worst case, because the real count is not known.
    pub estimated: bool,
    pub cost_usd: Option<Usd>,
    /// The part of the cost that is an estimate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub estimated_usd: Usd,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: Vec<Attempt>,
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
    pub const MAX_CANDIDATES: usize = 64;
    pub const MAX_CAUSE_LENGTH: usize = 1024;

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
            user: None,
            call: None,
            number_in_call: None,
            last_in_round: None,
            possible_calls: None,
            candidates: Vec::new(),
            overridden: false,
            cause: None,
            setting: None,
            shape: None,
            admission_time: None,
            cached_tokens: 0,
            estimated_usd: Usd::default(),
            attempts: Vec::new(),
        }
    }

    pub fn set_call(&mut self, CallPlace { id, number, possible_calls, last_in_round }: CallPlace) {
        (self.call, self.number_in_call, self.last_in_round) = (Some(id), Some(number), last_in_round);
        self.possible_calls = (possible_calls > 1).then_some(possible_calls);
    }

    /// `origins` are the calls that it may belong to, oldest first.
    pub fn set_origins(&mut self, origins: &[Origin]) {
        let bounded = |Origin { tool, user }: &Origin| Origin {
            tool: tool.chars().take(Self::MAX_TOOL_LENGTH).collect(),
            user: user.as_deref().and_then(user_name),
        };
        let all: Vec<_> = origins.iter().take(Self::MAX_CANDIDATES).map(bounded).collect();
        (self.tool, self.user) = all.first().map_or_default(|first| {
            (Some(first.tool.clone()).filter(|tool| !tool.is_empty()), first.user.clone())
        });
        self.user.take_if(|user| all.iter().any(|other| other.user.as_ref() != Some(user)));
        self.candidates = if all.len() > 1 { all } else { Vec::new() };
    }

    /// The calls that it may belong to, as far as they are recorded.
    pub fn origins(&self) -> Vec<Origin> {
        match self.candidates.is_empty() && (self.tool.is_some() || self.user.is_some()) {
            true => vec![Origin { tool: self.tool.clone().unwrap_or_default(), user: self.user.clone() }],
            false => self.candidates.clone(),
        }
    }

    /// Each user whom it may be for, once. There is at least one, which may be `NO_USER`.
    pub fn users(&self) -> Vec<&str> {
        let own = self.candidates.is_empty().then_some(&self.user);
        let all = self.candidates.iter().map(|origin| &origin.user).chain(own);
        let mut users: Vec<_> = all.map(|user| user.as_deref().unwrap_or(NO_USER)).collect();
        users.sort_unstable();
        users.dedup();
        users
    }

    /// The most that one model call can use, by its shape and its cap.
    pub fn worst_tokens(&self) -> Tokens {
        let (input, audio) =
            self.shape.as_ref().map_or_default(|shape| (shape.worst_tokens, shape.audio_tokens));
        Tokens { input, audio, output: self.max_tokens_applied.unwrap_or(0), ..Tokens::default() }
    }

    /// The row's own figures are the sum of its attempts, and its model is that of the last.
    pub fn add_attempt(&mut self, attempt: Attempt) {
        self.model = Some(attempt.model.clone());
        if let Some(Tokens { input, output, cached, .. }) = attempt.tokens {
            self.input_tokens = Some(self.input_tokens.unwrap_or(0).saturating_add(input));
            self.output_tokens = Some(self.output_tokens.unwrap_or(0).saturating_add(output));
            self.cached_tokens = self.cached_tokens.saturating_add(cached);
        }
        self.cost_usd = self.cost_usd.into_iter().chain(attempt.cost_usd).reduce(|a, b| a + b);
        if attempt.estimated {
            self.estimated = true;
            self.estimated_usd = self.estimated_usd + attempt.cost_usd.unwrap_or_default();
        }
        self.attempts.push(attempt);
    }

    /// Puts before its own attempts those of an earlier run of the same request.
    pub fn add_attempts_of(&mut self, earlier: &Self) {
        let (model, attempts) = (self.model.take(), earlier.all_attempts());
        attempts.iter().cloned().for_each(|attempt| self.add_attempt(attempt));
        self.attempts.rotate_right(attempts.len());
        self.model = model.or(self.model.take());
    }

    /// For storing. Most rows have one attempt, of which their other fields say all.
    pub fn without_implied_attempt(mut self) -> Self {
        if self.attempts.len() == 1 && self.attempts.first() == self.implied_attempt().as_ref() {
            self.attempts.clear();
        }
        self
    }

    pub fn all_attempts(&self) -> Cow<'_, [Attempt]> {
        match self.attempts.is_empty() {
            true => Cow::Owned(Vec::from_iter(self.implied_attempt())),
            false => Cow::Borrowed(&self.attempts),
        }
    }

    /// In a row of format 1 it stands for the sum of all attempts.
    fn implied_attempt(&self) -> Option<Attempt> {
        let outcome = match self.reason {
            None | Some(Reason::AnswerDenied) => AttemptOutcome::Answered,
            Some(Reason::ModelError | Reason::NoWorker) => AttemptOutcome::Failed,
            Some(Reason::Lost) => AttemptOutcome::Lost,
            Some(_) => AttemptOutcome::Abandoned,
        };
        let (output, cached) = (self.output_tokens.unwrap_or(0), self.cached_tokens);
        Some(Attempt {
            unsent: self.reason == Some(Reason::NoWorker),
            tokens: self.input_tokens.map(|input| Tokens { input, output, cached, ..Tokens::default() }),
            cost_usd: self.cost_usd,
            estimated: self.estimated,
            ..Attempt::new(self.model.clone()?, outcome)
        })
    }

    pub fn end(&mut self, refusal: Option<&Refusal>) {
        self.outcome = refusal.map_or(Ending::Answered, |_| Ending::Refused);
        self.reason = refusal.map(|refusal| refusal.reason);
        self.cause =
            refusal.map(|refusal| refusal.full_cause().chars().take(Self::MAX_CAUSE_LENGTH).collect());
        self.setting = refusal.and_then(|refusal| refusal.setting.as_deref()).map(String::from);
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
    /// The screen's rules that matched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: Vec<Name>,
}

impl Decided {
    pub const MAX_BY_LENGTH: usize = 128;
    pub const MAX_RULES: usize = 64;
}
