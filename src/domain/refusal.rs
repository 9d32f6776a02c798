use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::mcp::code;

/// The code of a refusal. Public: servers, rows and metrics all show it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::Display,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Reason {
    Off,
    NoCall,
    Quota,
    Invalid,
    Content,
    Tools,
    TooLarge,
    Denied,
    NoApprover,
    Stopped,
    Policy,
    Budget,
    NoWorker,
    ModelError,
    AnswerDenied,
    Timeout,
    Cancelled,
    Overloaded,
    Unavailable,
    /// Only in rows: its sidecar or its keeper was never heard from again.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub reason: Reason,
    /// What went wrong, in Sluice's own words, which are safe to record and to tell the server.
    pub cause: String,
    /// An approver's words. They may quote the prompt, so they are sent and never recorded.
    pub note: Option<String>,
    /// What operators may know besides, such as others' spending. It is recorded, and told to no peer.
    pub detail: Option<Box<str>>,
    /// The key or the control that decided, such as `maxPerCall` or `budgets.daily`.
    pub setting: Option<Box<str>>,
    /// Of its row, once it has one.
    pub id: Option<Box<str>>,
}

impl Refusal {
    pub fn new(reason: Reason, cause: impl Into<String>) -> Self {
        Self { reason, cause: cause.into(), note: None, detail: None, setting: None, id: None }
    }

    pub fn by(self, setting: impl Into<Box<str>>) -> Self {
        Self { setting: Some(setting.into()), ..self }
    }

    pub fn with_detail(self, detail: impl Into<Box<str>>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    pub fn off() -> Self {
        Self::new(Reason::Off, "sampling is off for this server").by("sampling")
    }

    pub fn turned_off() -> Self {
        Self::off().by("override").with_detail("an operator has overridden its mode")
    }

    pub fn lost() -> Self {
        Self::new(Reason::Lost, "its sidecar and the keeper lost touch, or one of them ended")
    }

    pub fn cancelled() -> Self {
        Self::new(Reason::Cancelled, "its call ended or was cancelled")
    }

    pub fn round_over_quota() -> Self {
        Self::new(Reason::Cancelled, "another request of its round was over the quota").by("maxPerCall")
    }

    pub fn internal() -> Self {
        Self::new(Reason::Unavailable, "it failed inside Sluice")
    }

    pub fn over_payload(limit: usize) -> Self {
        Self::new(
            Reason::TooLarge,
            format!("it or its reply is over the NATS broker's max_payload of {limit} bytes"),
        )
    }

    pub fn sentence(&self) -> String {
        match &self.note {
            Some(note) => format!("Sluice refused the sampling request: {} ({note}).", self.cause),
            None => format!("Sluice refused the sampling request: {}.", self.cause),
        }
    }

    /// For an admission that follows a model's failure. If no other model may run, that failure is the cause.
    pub fn after(self, failure: Option<&Self>) -> Self {
        failure.filter(|_| self.reason == Reason::Policy).cloned().unwrap_or(self)
    }

    /// For operators.
    pub fn full_cause(&self) -> String {
        self.detail.as_ref().map_or_else(|| self.cause.clone(), |detail| format!("{} ({detail})", self.cause))
    }

    /// As a JSON-RPC error object.
    pub fn error(&self) -> String {
        let mut data = json!({"reason": self.reason});
        self.id.iter().for_each(|id| data["id"] = json!(id));
        json!({"code": code::REFUSED, "message": self.sentence(), "data": data}).to_string()
    }

    /// As the result of a modern tool call. That server cannot be told, so the agent is; and unlike
    /// an error, a result keeps its text in every agent framework.
    pub fn tool_result(&self) -> String {
        let id = self.id.as_ref().map_or_default(|id| format!(" Audit id: {id}."));
        let text = format!("{} Reason: {}. The tool may have partly run.{id}", self.sentence(), self.reason);
        json!({"resultType": "complete", "content": [{"type": "text", "text": text}], "isError": true})
            .to_string()
    }
}
