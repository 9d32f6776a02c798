//! A call that has become a task, and how its state is shown to the agent.

use std::collections::HashMap;

use tokio::time::Instant;

use crate::domain::Refusal;
use crate::limits::{Account, Permit};
use crate::mcp::inputs::Input;
use crate::mcp::{Frame, Kind, Member, Method, fingerprint, json, task};
use crate::relay::state::ids::CallId;

/// What a task takes besides its id, and each of its inputs.
const TASK_BYTES: usize = 512;
const INPUT_BYTES: usize = 40;

pub(crate) struct Task {
    pub(crate) call: CallId,
    pub(crate) expires: Instant,
    /// The fingerprint of each input key that the server has used, and whether Sluice answers it.
    inputs: HashMap<u64, bool>,
    memory: Permit,
    /// A refused task is remembered after its call has ended, since the server will only say that it was
    /// cancelled.
    pub(crate) refusal: Option<Refusal>,
    /// For its result, which the agent may fetch after the call has ended.
    pub(crate) notice: Option<String>,
    /// The last `notifications/tasks` and the request whose stream it came on, for an agent that does not poll.
    pub(crate) notification: Option<(Frame, CallId)>,
}

impl Task {
    pub(crate) fn new(call: CallId, id: &str, expires: Instant, memory: &Account) -> Self {
        let memory = memory.take(TASK_BYTES + 2 * id.len());
        Self {
            call,
            expires,
            inputs: HashMap::new(),
            memory,
            refusal: None,
            notice: None,
            notification: None,
        }
    }

    pub(crate) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// Whether Sluice answers the input, if it has been seen.
    pub(crate) fn is_taken(&self, key: &str) -> Option<bool> {
        self.inputs.get(&fingerprint(key)).copied()
    }

    pub(crate) fn note_input(&mut self, key: &str, is_taken: bool) {
        self.memory.grow(INPUT_BYTES);
        self.inputs.insert(fingerprint(key), is_taken);
    }

    /// The server's `report` without the inputs that Sluice answers, and with Sluice's `own`. `None` if
    /// that is no change.
    pub(crate) fn render(&self, report: &Frame, inputs: &[Input], own: &[(String, String)]) -> Option<Frame> {
        if report.kind() == Kind::Error && inputs.is_empty() {
            return None;
        }
        if let Some(refusal) = &self.refusal {
            return Some(task::completed_with(report, &refusal.tool_result()));
        }
        let is_for_agent = |input: &&Input| {
            self.is_taken(&input.key) == Some(false) && input.method != Method::CreateMessage
        };
        let mut shown: Vec<_> =
            inputs.iter().filter(is_for_agent).map(|input| (&input.key, input.entry())).collect();
        let own = if task::is_over(report) { &[] } else { own };
        if shown.len() == inputs.len() && own.is_empty() {
            return None;
        }
        shown.extend(own.iter().map(|(key, entry)| (key, entry.as_str())));
        let entries = (!shown.is_empty()).then(|| json::object(shown));
        let status = match &entries {
            _ if task::is_over(report) => report.member(Member::Status),
            Some(_) => Some("\"input_required\""),
            None => Some("\"working\""),
        };
        Some(report.with_members(&[("status", status), ("inputRequests", entries.as_deref())]))
    }
}
