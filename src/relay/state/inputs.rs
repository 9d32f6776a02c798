//! What becomes of the things that a server asks for. Every door decides here.

use http::HeaderMap;

use super::ids::{CallId, SamplingId, SessionId};
use super::records::{Sampling, Scope};
use super::tables::State;
use crate::config::Elicitation;
use crate::domain::{CallPlace, ModelKind, Origin, QuotaStatus};
use crate::mcp::{Era, Frame, Id, Member, Method, meta};

/// Of the calls that a refused request may belong to, so many get a notice.
const MAX_NOTICES: usize = 64;

pub(crate) enum Handling {
    /// It goes to the gate.
    Sample(Ticket),
    /// Sluice answers with this result, and the agent never sees the request.
    Answer(String),
    Pass,
}

/// A sampling request that has been counted. `end_sampling` must follow when it has left the gate.
pub(crate) struct Ticket {
    pub(crate) id: SamplingId,
    pub(crate) quota: QuotaStatus,
    pub(crate) place: Option<CallPlace>,
    /// The calls that it may belong to, oldest first.
    pub(super) calls: Vec<CallId>,
    pub(crate) origins: Vec<Origin>,
    pub(crate) traceparent: Option<String>,
    /// The legacy task that it is part of.
    pub(crate) task: Option<String>,
}

impl Handling {
    /// Whether it is a sampling request that is sure to be refused.
    pub(crate) fn is_over_quota(&self) -> bool {
        matches!(self, Self::Sample(ticket) if ticket.quota != QuotaStatus::Within)
    }
}

impl State {
    /// Counts an input against `owner`, or against the session's pool if nothing names a call.
    pub(crate) fn handle_input(
        &mut self,
        session: SessionId,
        owner: Option<CallId>,
        method: Method,
    ) -> Handling {
        match (method, &self.server.rules.roots) {
            (Method::CreateMessage, _) => Handling::Sample(self.count_sampling(session, owner)),
            (Method::ListRoots, Some(uris)) => {
                let roots: Vec<_> = uris.iter().map(|uri| serde_json::json!({"uri": uri})).collect();
                Handling::Answer(serde_json::json!({"roots": roots}).to_string())
            }
            (Method::Elicit, _) => self.handle_form(session, owner),
            _ => Handling::Pass,
        }
    }

    /// Whether the settings keep this kind of input from the agent.
    pub(crate) fn withholds(&self, method: Method) -> bool {
        match method {
            Method::ListRoots => self.server.rules.roots.is_some(),
            Method::Elicit => self.server.rules.elicitation == Elicitation::Refuse,
            _ => false,
        }
    }

    /// A legacy server's own request, on the stream of `carrier`. `None` if it has been taken already.
    /// If it goes to the gate, `finish_server_request` must follow.
    pub(crate) fn handle_server_request(
        &mut self,
        session: SessionId,
        request: &Frame,
        carrier: Option<CallId>,
        may_be_replayed: bool,
    ) -> Option<Handling> {
        carrier.into_iter().for_each(|call| self.note_sign_of_life(call, request));
        let (id, task) = (request.id(), meta::related_task(request).map(String::from));
        let (tracks_ids, record) = (self.has_unique_server_ids(session), self.sessions.get(&session)?);
        let is_repeat = record.server_requests.is_running(&id)
            || ((may_be_replayed || task.is_some()) && record.server_requests.is_done(&id));
        if is_repeat && request.method() == Method::CreateMessage {
            return None;
        }
        // The agent has no session yet in which to answer it.
        if request.method() == Method::Ping && record.scope == Scope::Own && record.name.is_none() {
            return Some(Handling::Answer("{}".into()));
        }
        let traceparent = meta::traceparent(request, &HeaderMap::new());
        let owner = self.find_owner(session, carrier, task.as_deref(), traceparent.as_deref());
        let mut handling = self.handle_input(session, owner, request.method());
        if let Handling::Sample(ticket) = &mut handling {
            ticket.traceparent = traceparent.or(ticket.traceparent.take());
            ticket.task = task.or(ticket.task.take());
            self.samplings.entry(ticket.id).and_modify(|sampling| sampling.task.clone_from(&ticket.task));
            if tracks_ids {
                self.sessions.get_mut(&session)?.server_requests.begin(&id, ticket.id);
            }
        }
        Some(handling)
    }

    /// Says whether the server still wants the response.
    pub(crate) fn finish_server_request(&mut self, session: SessionId, id: &Id) -> bool {
        let tracks_ids = self.has_unique_server_ids(session);
        self.sessions
            .get_mut(&session)
            .is_some_and(|session| !tracks_ids || session.server_requests.finish(id).is_some())
    }

    /// Says whether the server's notification cancels a request that the agent never saw.
    pub(crate) fn cancel_server_request(&mut self, session: SessionId, notification: &Frame) -> bool {
        let id = notification.member(Member::RequestId).map(Id::new);
        let Some((id, session)) = id.zip(self.sessions.get_mut(&session)) else { return false };
        match session.server_requests.finish(&id) {
            Some(sampling) => {
                self.end_sampling(sampling);
                true
            }
            None => session.scope == Scope::Own && session.server_requests.is_done(&id),
        }
    }

    pub(crate) fn count_sampling(&mut self, session: SessionId, owner: Option<CallId>) -> Ticket {
        if !self.sessions.contains_key(&session) {
            return self.ticket_without_call();
        }
        let (id, limit) = (SamplingId(self.next_id()), self.server.rules.max_per_call);
        let quota = self.pool_of(Some(session)).quota.take(id.0, owner.map(|call| call.0), limit);
        self.issue_ticket(id, quota, Some(session), owner)
    }

    /// For a request to the direct door. `session` is known only for a child.
    pub(crate) fn count_direct(&mut self, session: Option<SessionId>, kind: ModelKind) -> Ticket {
        if session.is_some_and(|session| !self.sessions.contains_key(&session)) {
            return self.ticket_without_call();
        }
        let (id, limit, status) =
            (SamplingId(self.next_id()), self.server.rules.quota(kind), self.direct_quota(session, kind));
        let (_, number) = self.pool_of(session).quota_of(kind).take(id.0, None, limit);
        let ticket = self.issue_ticket(id, (status, number), session, None);
        self.samplings
            .entry(id)
            .and_modify(|sampling| sampling.outlives_calls = self.server.has_background());
        ticket
    }

    /// What `count_direct` would say.
    pub(crate) fn direct_quota(&mut self, session: Option<SessionId>, kind: ModelKind) -> QuotaStatus {
        let limit = self.server.rules.quota(kind);
        match self.pool_of(session).quota_of(kind).pooled_status(limit) {
            QuotaStatus::NoCall if self.server.has_background() => QuotaStatus::Within,
            status => status,
        }
    }

    /// For the agent's own sampling request, which is a call of its own.
    pub(crate) fn count_inverted(&mut self, call: CallId) -> Ticket {
        let Some(session) = self.calls.get(&call).map(|call| call.session) else {
            return self.ticket_without_call();
        };
        let quota = (QuotaStatus::of(1, self.server.rules.max_per_call), 1);
        let id = SamplingId(self.next_id());
        self.issue_ticket(id, quota, Some(session), Some(call))
    }

    pub(crate) fn ticket_without_call(&mut self) -> Ticket {
        let id = SamplingId(self.next_id());
        Ticket {
            id,
            quota: QuotaStatus::NoCall,
            place: None,
            calls: Vec::new(),
            origins: Vec::new(),
            traceparent: None,
            task: None,
        }
    }

    pub(crate) fn is_sampling(&self, id: SamplingId) -> bool {
        self.samplings.contains_key(&id)
    }

    fn issue_ticket(
        &mut self,
        id: SamplingId,
        (quota, number): (QuotaStatus, u32),
        session: Option<SessionId>,
        owner: Option<CallId>,
    ) -> Ticket {
        let (origins, calls, possible_calls) = match owner {
            Some(owner) => {
                let call = self
                    .calls
                    .get(&owner)
                    .filter(|call| call.method.is_call() || call.method == Method::CreateMessage);
                (
                    call.map_or_default(|call| call.origins().collect()),
                    Vec::from_iter(call.and(Some(owner))),
                    1,
                )
            }
            None => {
                let pool = self.pool_of(session);
                let count = pool.quota.calls().len() as u32;
                (pool.origins(), pool.quota.calls().take(MAX_NOTICES).map(CallId).collect(), count)
            }
        };
        let place = calls.first().filter(|_| quota != QuotaStatus::NoCall).map(|call| {
            let id = format!("{:01$x}", call.0.wrapping_add(self.call_id_offset), CallPlace::ID_LENGTH);
            CallPlace { id, number, possible_calls, last_in_round: None }
        });
        let call = owner.and_then(|owner| self.calls.get(&owner));
        let task = call.filter(|call| call.request.era == Era::Legacy).and_then(|call| call.task.clone());
        let traceparent =
            owner.or_else(|| self.only_call(session?)).and_then(|call| self.calls.get(&call)?.traceparent());
        // One that is refused anyway is tied to nothing, so that it says why and is never cancelled first.
        if quota == QuotaStatus::Within {
            self.samplings.insert(
                id,
                Sampling { session, owner, task: task.clone(), questions: Vec::new(), outlives_calls: false },
            );
            session
                .and_then(|session| self.sessions.get_mut(&session))
                .map(|session| session.samplings.insert(id));
            match owner.and_then(|owner| self.calls.get_mut(&owner)) {
                Some(call) => call.samplings.insert(id),
                None => self.pool_of(session).waiting.insert(id),
            };
        }
        Ticket { id, quota, place, calls, origins, traceparent, task }
    }

    fn handle_form(&mut self, session: SessionId, owner: Option<CallId>) -> Handling {
        let (number, limit) = (self.next_id(), self.server.rules.max_elicitations_per_call);
        let status = self
            .sessions
            .get_mut(&session)
            .map(|session| session.forms.take(number, owner.map(|call| call.0), limit).0);
        let over_limit = status == Some(QuotaStatus::Exceeded);
        if !over_limit && !self.withholds(Method::Elicit) {
            return Handling::Pass;
        }
        tracing::info!(server = %self.server.name, over_limit, "declined an elicitation");
        Handling::Answer(r#"{"action":"decline"}"#.into())
    }

    /// Without a session, each of a remote server's streams counts its ids from the start.
    fn has_unique_server_ids(&self, session: SessionId) -> bool {
        self.is_child() || self.shared_session != Some(session)
    }

    /// The call whose stream, task or trace carried a request.
    fn find_owner(
        &self,
        session: SessionId,
        carrier: Option<CallId>,
        task: Option<&str>,
        traceparent: Option<&str>,
    ) -> Option<CallId> {
        let call_of_task = |task| self.find_task(session, task).map(|task| task.call);
        if let Some(carrier) = carrier {
            let task_result = self.calls.get(&carrier).filter(|call| call.method == Method::TaskResult);
            return task_result.and_then(|call| call_of_task(&call.subject)).or(Some(carrier));
        }
        task.and_then(call_of_task).or_else(|| {
            // A server could copy another call's trace, to have a request count as another user's.
            let pool = self.sessions.get(&session)?.pool.as_ref().unwrap_or(&self.server_pool);
            let trace_id = meta::trace_id(traceparent?).filter(|_| !pool.has_several_users())?;
            only(
                self.calls_of(session)
                    .filter(|(_, call)| call.trace_id.as_deref() == Some(trace_id))
                    .map(|(id, _)| id),
            )
        })
    }

    /// Most legacy servers name no call, but while only one is open there is no doubt of the trace.
    fn only_call(&self, session: SessionId) -> Option<CallId> {
        only(self.calls_of(session).filter(|(_, call)| call.method.is_call()).map(|(id, _)| id))
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
