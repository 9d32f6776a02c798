//! A handle on a call.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::handles::{CallIo, CallSignals, CallTask};
use super::route::{Locked, Route};
use super::session::Session;
use crate::mcp::{Era, Frame, Method};
use crate::relay::output::{Outbox, Rejection};
use crate::relay::state::{AgentRequest, CallId, Parked, State};

#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) session: Session,
    pub(crate) id: CallId,
    pub(crate) method: Method,
    pub(crate) era: Era,
    signals: Arc<CallSignals>,
}

/// Held while the agent has a stream open for the call.
pub(crate) struct CallGuard(Call);

impl Call {
    pub(crate) fn state(&self) -> Locked<'_> {
        self.session.state()
    }

    pub(crate) fn ended(&self) -> &CancellationToken {
        &self.signals.ended
    }

    /// Whether it has ended although its session has not. The agent then expects no response.
    pub(crate) fn is_cancelled(&self) -> bool {
        self.ended().is_cancelled() && !self.session.ended().is_cancelled() && !self.is_answer_lost()
    }

    /// Whether it was ended because its server cannot receive what it asked for.
    pub(crate) fn is_answer_lost(&self) -> bool {
        self.signals.is_answer_lost.load(Ordering::Relaxed)
    }

    /// The agent's latest request in the call, unless the call has ended.
    pub(crate) fn request(&self) -> Option<AgentRequest> {
        self.state().call_request(self.id).cloned()
    }

    pub(crate) fn end(&self) {
        self.state().end_call(self.id);
    }

    /// The response, if it has come on some other stream than the request's own.
    pub(crate) fn take_stray_response(&self) -> Option<Frame> {
        self.state().handles().calls.get_mut(&self.id)?.stray_response.take()
    }

    pub(crate) async fn wait_for_stray_response(&self) -> Option<Frame> {
        self.signals.stray_response.notified().await;
        self.take_stray_response()
    }

    /// Waits until the call has a question for the agent, and parks it with that.
    pub(crate) async fn park(&self) -> Parked {
        loop {
            if let Some(parked) = self.state().park(self.id, Instant::now()) {
                return parked;
            }
            self.signals.question_queued.notified().await;
        }
    }

    /// Keeps a parked call's task until the call is resumed or ends.
    pub(crate) fn store_task(&self, task: Box<CallTask>) {
        self.state().handles().calls.entry(self.id).and_modify(|call| call.task = Some(task));
    }

    pub(crate) fn take_task(&self) -> Option<Box<CallTask>> {
        self.state().handles().calls.get_mut(&self.id)?.task.take()
    }
}

impl CallGuard {
    pub(crate) fn open(session: &Session, request: AgentRequest, out: &Outbox) -> Result<Self, Rejection> {
        session.route.check_intake()?;
        let (method, era, signals) = (request.frame.method(), request.era, Arc::<CallSignals>::default());
        let mut state = session.state();
        let id = state.open_call(session.id, request)?;
        let io = CallIo { signals: signals.clone(), out: out.clone(), stray_response: None, task: None };
        state.handles().calls.insert(id, io);
        Ok(Self(Call { session: session.clone(), id, method, era, signals }))
    }

    /// For the call that `event` gives a new stream, if there is one.
    pub(crate) fn resume(
        route: &Arc<Route>,
        out: &Outbox,
        event: impl FnOnce(&mut State) -> Option<CallId>,
    ) -> Option<Self> {
        let mut state = route.state();
        let id = event(&mut state)?;
        let (session, request) = (state.session_of(id)?, state.call_request(id)?);
        let (method, era) = (request.frame.method(), request.era);
        let session = Session::find(route, &mut state, session)?;
        let io = state.handles().calls.get_mut(&id)?;
        io.out = out.clone();
        Some(Self(Call { session, id, method, era, signals: io.signals.clone() }))
    }

    /// The response is on its way. Call it before the agent hears of that, so that its next call starts afresh.
    pub(crate) fn finish(self) {
        self.state().finish_call(self.id);
    }
}

impl Deref for CallGuard {
    type Target = Call;

    fn deref(&self) -> &Call {
        &self.0
    }
}

impl Drop for CallGuard {
    fn drop(&mut self) {
        if !self.ended().is_cancelled() {
            self.state().detach(self.id, Instant::now());
        }
    }
}
