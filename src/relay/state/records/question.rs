//! A request for a completion while it is in the gate, and what is asked of the agent for it.

use crate::domain::AskKind;
use crate::mcp::{Method, build, json};
use crate::relay::state::action::Stream;
use crate::relay::state::ids::{CallId, QuestionId, SamplingId, SessionId};

const KEY_PREFIX: &str = "sluice-ask-";

pub(crate) struct Sampling {
    /// Unknown for a remote server's request to the direct door.
    pub(crate) session: Option<SessionId>,
    /// Unknown unless a stream, a task or a trace names the call.
    pub(crate) owner: Option<CallId>,
    /// The legacy task that it is part of.
    pub(crate) task: Option<String>,
    pub(crate) questions: Vec<QuestionId>,
    /// Its server may work in the background, and so may still want the answer when no call is open.
    pub(crate) outlives_calls: bool,
}

pub(crate) struct Question {
    /// Its request id or its key in `inputRequests`.
    pub(crate) key: String,
    pub(crate) asker: Asker,
    /// Sluice's params, or the server's whole entry. Emptied once it need not be shown again.
    pub(crate) content: String,
    pub(crate) place: Place,
}

#[derive(Clone, Copy)]
pub(crate) enum Asker {
    Gate(SamplingId, AskKind),
    /// An input of the server's own, in a round of this call that Sluice has taken over.
    Server(CallId),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    /// Every call that could carry it is parked, so it goes with the first that the agent resumes.
    Unassigned,
    /// The call will show it when it is parked, or shows it as an input of its task.
    Queued(CallId),
    /// The call was parked with it.
    Shown(CallId),
    /// It went to a legacy agent as a request.
    Sent(SessionId, Stream),
}

impl Question {
    pub(crate) fn is_envelope(&self) -> bool {
        matches!(self.asker, Asker::Gate(_, AskKind::Envelope))
    }

    pub(crate) fn method(&self) -> Method {
        if matches!(self.asker, Asker::Gate(_, AskKind::Form)) {
            Method::Elicit
        } else {
            Method::CreateMessage
        }
    }

    /// As a member of `inputRequests`.
    pub(crate) fn to_input(&self) -> (String, String) {
        let entry = match self.asker {
            Asker::Gate(..) => {
                json::object([("method", &json::quote(self.method().name())), ("params", &self.content)])
            }
            Asker::Server(_) => self.content.clone(),
        };
        (self.key.clone(), entry)
    }
}

/// A key for a question of Sluice's own. A server cannot guess it, and so cannot answer in the agent's place.
pub(crate) fn new_key() -> String {
    format!("{KEY_PREFIX}{}", build::token())
}

pub(crate) fn is_own_key(key: &str) -> bool {
    key.starts_with(KEY_PREFIX)
}
