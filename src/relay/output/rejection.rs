use http::StatusCode;

use super::item::Output;
use crate::domain::Name;
use crate::limits::Shortage;
use crate::mcp::{Frame, Kind, build, code};
use crate::relay::state::LimitReached;
use crate::transport::Fault;

/// An error of Sluice's own.
pub(crate) struct Rejection {
    pub(crate) status: StatusCode,
    pub(crate) code: i32,
    pub(crate) message: String,
}

impl Rejection {
    /// With status 200, because most clients show the text of a JSON-RPC error only then.
    pub(crate) fn new(code: i32, message: impl Into<String>) -> Self {
        Self { status: StatusCode::OK, code, message: message.into() }
    }

    pub(crate) fn invalid(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, ..Self::new(code::INVALID_REQUEST, message) }
    }

    pub(crate) fn of_fault(server: &Name, fault: &Fault) -> Self {
        tracing::warn!(%server, "the server {fault}");
        Self::new(code::INTERNAL, format!("Sluice: the MCP server `{server}` {fault}."))
    }

    pub(crate) fn session_ended() -> Self {
        Self::invalid(StatusCode::NOT_FOUND, "Sluice: this session has ended. Initialize again.")
    }

    pub(crate) fn stale_state() -> Self {
        let message = "Sluice: this requestState has expired, was used already, or is another call's. Make the call again.";
        Self::new(code::INVALID_PARAMS, message)
    }

    /// `message` is the agent's, if it sent one that could be read.
    pub(crate) fn into_output(self, message: Option<&Frame>) -> Output {
        let request = message.filter(|message| message.kind() == Kind::Request);
        let status =
            if request.is_none() && self.status.is_success() { StatusCode::BAD_GATEWAY } else { self.status };
        Output::Whole(
            status.into(),
            Some(build::error(request.map_or("null", Frame::raw_id), self.code, &self.message)),
        )
    }
}

impl From<LimitReached> for Rejection {
    fn from(reached: LimitReached) -> Self {
        match reached {
            LimitReached::Count { what, key, limit } => Self::new(
                code::INTERNAL,
                format!("Sluice: this server has {limit} {what} already (limits.{key})."),
            ),
            LimitReached::Memory => Shortage::Memory.into(),
        }
    }
}

impl From<Shortage> for Rejection {
    fn from(shortage: Shortage) -> Self {
        Self::new(code::INTERNAL, format!("Sluice: {shortage}."))
    }
}
