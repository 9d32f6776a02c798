//! What a call's result is to say of its refused requests, since a server may hide them from the agent.

use super::ids::{CallId, SessionId};
use super::inputs::Ticket;
use super::records::Refusals;
use super::tables::State;
use crate::domain::{Reason, Refusal};
use crate::mcp::Method;

impl State {
    pub(crate) fn note_refusal(&mut self, ticket: &Ticket, refusal: &Refusal) {
        // Sampling is off on purpose, and what was cancelled was no longer wanted.
        if !self.server.rules.has_notices || matches!(refusal.reason, Reason::Off | Reason::Cancelled) {
            return;
        }
        for id in &ticket.calls {
            if let Some(call) = self.calls.get_mut(id).filter(|call| call.method == Method::CallTool) {
                call.refusals.get_or_insert_default().add(refusal, ticket.calls.len() > 1);
            }
        }
    }

    /// For the response to a tool call, or to the request for a legacy task's result.
    pub(crate) fn notice(&self, id: CallId) -> Option<String> {
        let call = self.calls.get(&id)?;
        match call.method {
            Method::TaskResult => self.task_notice(call.session, &call.subject),
            _ => call.refusals.as_deref().map(Refusals::notice),
        }
    }

    pub(crate) fn task_notice(&self, session: SessionId, id: &str) -> Option<String> {
        let task = self.find_task(session, id)?;
        task.notice.clone().or_else(|| self.calls.get(&task.call)?.refusals.as_deref().map(Refusals::notice))
    }
}
