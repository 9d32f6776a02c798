//! The streams, tokens and channels that go with the state's records. Each is removed by its record's
//! `…Ended` action, and by nothing else.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::HeaderMap;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::listener::Listener;
use crate::domain::{AskError, Reply};
use crate::limits::queue::Receiver;
use crate::mcp::Frame;
use crate::relay::output::{Outbox, Output, Rejection, Response};
use crate::relay::state::{Action, CallId, QuestionId, SamplingId, SessionId, Stream};
use crate::transport::{Event, Upstream};

#[derive(Default)]
pub(super) struct Handles {
    pub(super) sessions: BTreeMap<SessionId, Arc<SessionIo>>,
    /// Each child's token for the direct door.
    pub(super) direct_tokens: HashMap<String, SessionId>,
    pub(super) calls: BTreeMap<CallId, CallIo>,
    pub(super) samplings: BTreeMap<SamplingId, CancellationToken>,
    pub(super) questions: BTreeMap<QuestionId, oneshot::Sender<Result<Reply, AskError>>>,
}

pub(super) struct SessionIo {
    pub(super) upstream: Arc<dyn Upstream>,
    pub(super) listener: Listener,
    pub(super) ended: CancellationToken,
    pub(super) direct_token: Option<String>,
}

pub(super) struct CallIo {
    pub(super) signals: Arc<CallSignals>,
    /// The stream of the agent's latest request in the call.
    pub(super) out: Outbox,
    pub(super) stray_response: Option<Frame>,
    /// Kept here while the call is parked.
    pub(super) task: Option<Box<CallTask>>,
}

#[derive(Default)]
pub(super) struct CallSignals {
    pub(super) ended: CancellationToken,
    pub(super) question_queued: Notify,
    pub(super) stray_response: Notify,
    pub(super) is_answer_lost: AtomicBool,
}

/// The agent's end of a call that runs on a task of its own.
pub(crate) struct CallTask {
    /// What the server sends before its response.
    pub(crate) outputs: Receiver<Output>,
    pub(crate) response: JoinHandle<Result<Response, Rejection>>,
}

impl Handles {
    pub(super) fn outbox(&self, stream: Stream) -> Option<Outbox> {
        match stream {
            Stream::Call(id) => self.calls.get(&id).map(|call| call.out.clone()),
            Stream::Get(id) => self.sessions.get(&id)?.listener.outbox(),
        }
    }

    /// Returns a session whose server is yet to be told that it has ended, and the headers to do so with.
    pub(super) fn apply(&mut self, action: Action) -> Option<(Arc<SessionIo>, HeaderMap)> {
        match action {
            Action::Send(stream, frame) => self.try_send(stream, frame.into()),
            Action::KeepAlive(stream) => self.try_send(stream, Event::keep_alive()),
            Action::QuestionQueued(id) => self.calls.get(&id)?.signals.question_queued.notify_one(),
            Action::StrayResponse(id, response) => {
                let call = self.calls.get_mut(&id)?;
                call.stray_response = Some(response);
                call.signals.stray_response.notify_one();
            }
            Action::AnswerLost(id) => {
                self.calls.get(&id)?.signals.is_answer_lost.store(true, Ordering::Relaxed)
            }
            Action::PauseListener(id) => self.sessions.get(&id)?.listener.pause(),
            Action::QuestionEnded(id, answer) => drop(self.questions.remove(&id)?.send(answer)),
            Action::SamplingEnded(id) => self.samplings.remove(&id)?.cancel(),
            Action::CallEnded(id) => self.calls.remove(&id)?.signals.ended.cancel(),
            Action::SessionEnded(id, headers) => {
                let session = self.sessions.remove(&id)?;
                session.direct_token.as_ref().map(|token| self.direct_tokens.remove(token));
                session.ended.cancel();
                return Some((session, headers?));
            }
        }
        None
    }

    fn try_send(&self, stream: Stream, event: Event) {
        self.outbox(stream).map(|out| out.try_send(Output::Event(event)));
    }
}
