use async_trait::async_trait;
use serde::{Deserialize, Serialize};

/// The only way from the gate back to the peers of a request.
#[async_trait]
pub trait Agent: Send + Sync {
    fn can(&self, kind: AskKind) -> bool;

    async fn ask(&self, ask: Question) -> Result<Reply, AskError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AskKind {
    /// An elicitation, which the agent shows to its user.
    Form,
    /// The agent's own sampling.
    Sampling,
    /// A tool result that holds the prompt, and a tool call that brings the answer.
    Envelope,
    /// The server that runs a model, for a request that the agent sent to it.
    Server,
}

impl AskKind {
    pub const ALL: [Self; 4] = [Self::Form, Self::Sampling, Self::Envelope, Self::Server];
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    pub kind: AskKind,
    /// As JSON: a form, or else `CreateMessage` params.
    pub params: String,
}

/// The result, as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reply(pub String);

/// Why there is no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AskError {
    /// It could not be asked.
    Unable,
    /// It answered with an error.
    Refused,
    /// It went on without answering.
    Abandoned,
}
