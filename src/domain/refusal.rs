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
    /// What went wrong, in Sluice's own words, which are safe to log.
    pub cause: String,
    /// An approver's words. They may quote the prompt, so they are sent and never recorded.
    pub note: Option<String>,
}

impl Refusal {
    pub fn new(reason: Reason, cause: impl Into<String>) -> Self {
        Self { reason, cause: cause.into(), note: None }
    }

    pub fn off() -> Self {
        Self::new(Reason::Off, "sampling is off for this server")
    }

    pub fn cancelled() -> Self {
        Self::new(Reason::Cancelled, "its call ended or was cancelled")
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

    /// As a JSON-RPC error object.
    pub fn error(&self) -> String {
        json!({"code": code::REFUSED, "message": self.sentence(), "data": {"reason": self.reason}})
            .to_string()
    }

    /// As the result of a modern tool call. That server cannot be told, so the agent is; and unlike
    /// an error, a result keeps its text in every agent framework.
    pub fn tool_result(&self) -> String {
        let text = format!("{} Reason: {}. The tool may have partly run.", self.sentence(), self.reason);
        json!({"resultType": "complete", "content": [{"type": "text", "text": text}], "isError": true})
            .to_string()
    }
}
