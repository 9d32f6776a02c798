use async_trait::async_trait;

use crate::mcp::Method;

/// The only way from the gate back to the agent.
#[async_trait]
pub trait Agent: Send + Sync {
    async fn ask(&self, ask: Ask) -> Result<Reply, Gone>;
}

/// An MCP request for the agent, which the server never sees.
pub struct Ask {
    pub method: Method,
    /// As JSON.
    pub params: String,
}

/// The agent's result, as JSON.
pub struct Reply(pub String);

/// Why the agent gave no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gone {
    /// It did not declare the capability, or it answered with an error.
    Unable,
    /// It went on without answering.
    Left,
}
