use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, CallPlace, ModelKind, Name, Origin, Refusal};

/// What a door hands to the gate.
pub struct Request {
    pub server: Name,
    pub door: Door,
    /// Set at the direct door.
    pub api: Option<Api>,
    pub quota: QuotaStatus,
    pub call: Option<CallPlace>,
    /// The calls that it may belong to, oldest first, and without repeats.
    pub origins: Vec<Origin>,
    /// The `CreateMessage` params, as JSON that nobody has checked yet, or why the door could make none.
    pub params: Result<Bytes, Refusal>,
    /// The call's W3C trace context, if it is well formed.
    pub traceparent: Option<String>,
}

pub type Outcome = Result<Answer, Refusal>;

/// How a request reached Sluice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Door {
    /// A legacy server's own request.
    Request,
    /// An entry of a modern `input_required` result.
    InputRequired,
    /// An input of a task, in either era.
    Task,
    /// The agent's request to a server that runs a model.
    Inverted,
    /// A call of a provider's API.
    Direct,
}

/// The provider's API that a server called at the direct door.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Api {
    Chat,
    Responses,
    Messages,
    GenerateContent,
    Embeddings,
    EmbedContent,
}

impl Api {
    pub fn kind(self) -> ModelKind {
        match self {
            Self::Embeddings | Self::EmbedContent => ModelKind::Embedding,
            _ => ModelKind::Completion,
        }
    }
}

/// What the door's count of open calls says of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaStatus {
    Within,
    Exceeded,
    NoCall,
}

impl QuotaStatus {
    /// For the request that has this number in its call.
    pub fn of(number: u32, limit: u32) -> Self {
        if number <= limit { Self::Within } else { Self::Exceeded }
    }
}

/// What happens to a server's sampling requests.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    #[default]
    #[value(alias = "false")]
    Off,
    Auto,
    Approve,
}

impl Mode {
    pub fn stricter(self, other: Self) -> Self {
        match (self, other) {
            (Self::Off, _) | (_, Self::Off) => Self::Off,
            (Self::Auto, Self::Auto) => Self::Auto,
            _ => Self::Approve,
        }
    }
}
