//! What the state asks of its driver. None of it has to wait.

use http::HeaderMap;

use super::ids::{CallId, QuestionId, SamplingId, SessionId};
use crate::domain::{AskError, Reply};
use crate::mcp::Frame;

/// A stream that the agent has open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stream {
    /// That of its latest request in a call.
    Call(CallId),
    /// A session's GET.
    Get(SessionId),
}

/// Each session, call, sampling request and question gets exactly one `…Ended`.
pub(crate) enum Action {
    /// Send a message to the agent, unless the stream is full.
    Send(Stream, Frame),
    KeepAlive(Stream),
    /// The call has a question, so the agent's request in it should park it.
    QuestionQueued(CallId),
    /// The call's response came on some other stream than its own.
    StrayResponse(CallId, Frame),
    /// The call is about to end because its server cannot receive what it asked for.
    AnswerLost(CallId),
    /// Close the server's GET stream until the agent is heard from again.
    PauseListener(SessionId),
    QuestionEnded(QuestionId, Result<Reply, AskError>),
    /// Cancel it, if it is still in the gate.
    SamplingEnded(SamplingId),
    CallEnded(CallId),
    /// With the headers of the request that ends the server's side too, if there is to be one.
    SessionEnded(SessionId, Option<HeaderMap>),
}
