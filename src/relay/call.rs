//! One open request of the agent's. If it is a call, it lasts through its rounds and its task.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::channel::mpsc::UnboundedSender;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::output::{Outbox, Output};
use super::parked::Asked;
use super::tasks::Task;
use crate::mcp::{Era, Frame, Id, Member, Method, build, json, meta};
use crate::transport::Event;

/// An agent resumes from the last event that it read, which may be some way back.
const REMEMBERED_EVENT_IDS: usize = 64;
const WAITING_NUDGE: Duration = Duration::from_secs(5);

/// A request of the agent's, on its way to the server.
#[derive(Clone)]
pub(super) struct Arrival {
    /// With Sluice's capabilities in it.
    pub(super) request: Frame,
    pub(super) as_sent: Frame,
    pub(super) headers: Arc<HeaderMap>,
    pub(super) era: Era,
}

pub(super) struct Call {
    pub(super) number: u64,
    pub(super) method: Method,
    pub(super) era: Era,
    /// The tool, prompt, resource or task.
    pub(super) subject: String,
    /// For a legacy call, by which a server may show that a request belongs to it.
    pub(super) trace_id: Option<String>,
    pub(super) ended: CancellationToken,
    pub(super) task: OnceLock<Task>,
    /// Set once the call runs on a task of its own, and so can be parked.
    pub(super) asks: OnceLock<UnboundedSender<Asked>>,
    /// Each envelope that the call carries holds a clone.
    pub(super) envelopes: Arc<()>,
    /// Wakes whoever waits for `State::stray`.
    strayed: Notify,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    /// The agent's latest request in this call.
    pub(super) as_sent: Frame,
    /// The latest that was meant for the server, which one that submits an envelope's answer is not.
    pub(super) request: Frame,
    pub(super) headers: Arc<HeaderMap>,
    /// The agent's stream, while it has one open.
    pub(super) out: Option<Outbox>,
    pub(super) holds: u32,
    /// Set while no stream is open.
    pub(super) expires: Option<Instant>,
    /// Sampling requests that are known to be this call's, and are in the gate.
    pub(super) waiting: u32,
    /// The response, if it came on the GET stream.
    stray: Option<Frame>,
    event_ids: VecDeque<HeaderValue>,
    nudged: Option<Instant>,
    progress: f64,
}

impl Call {
    pub(super) fn new(number: u64, Arrival { request, as_sent, headers, era }: Arrival) -> Self {
        let is_legacy_call = era == Era::Legacy && request.method().is_call();
        let traceparent = is_legacy_call.then(|| meta::traceparent(&request, &headers)).flatten();
        Self {
            number,
            method: request.method(),
            era,
            subject: request.subject().unwrap_or_default().into(),
            trace_id: traceparent.as_deref().and_then(meta::trace_id).map(String::from),
            ended: CancellationToken::new(),
            task: OnceLock::new(),
            asks: OnceLock::new(),
            strayed: Notify::new(),
            envelopes: Arc::default(),
            state: Mutex::new(State {
                as_sent,
                request,
                headers,
                out: None,
                holds: 0,
                expires: None,
                waiting: 0,
                stray: None,
                event_ids: VecDeque::new(),
                nudged: None,
                progress: 0.0,
            }),
        }
    }

    pub(super) fn request(&self) -> Frame {
        self.state.lock().request.clone()
    }

    pub(super) fn headers(&self) -> Arc<HeaderMap> {
        self.state.lock().headers.clone()
    }

    pub(super) fn traceparent(&self) -> Option<String> {
        let state = self.state.lock();
        meta::traceparent(&state.request, &state.headers)
    }

    /// A stream on which Sluice may put a message of its own. The reply to `initialize` is not one:
    /// its head must wait for the session's id.
    pub(super) fn outbox(&self) -> Option<Outbox> {
        self.state.lock().out.clone().filter(|out| !out.is_closed() && self.method != Method::Initialize)
    }

    /// Whether the agent still expects a response with this id.
    pub(super) fn awaits(&self, id: &Id) -> bool {
        let state = self.state.lock();
        self.task.get().is_none()
            && (self.era == Era::Legacy || state.out.is_some())
            && state.as_sent.id() == *id
    }

    /// Notes an event that goes to the agent on this request's stream.
    pub(super) fn note(&self, event: &Event) {
        let progress = event.frame.as_ref().filter(|frame| frame.method() == Method::Progress);
        if let Some(progress) = progress.and_then(|frame| frame.member(Member::Progress)?.parse().ok()) {
            self.state.lock().progress = progress;
        }
        if let Some(id) = &event.id {
            remember(&mut self.state.lock().event_ids, id);
        }
    }

    pub(super) fn hand_stray(&self, response: Frame) {
        self.state.lock().stray = Some(response);
        self.strayed.notify_one();
    }

    pub(super) async fn stray(&self) -> Option<Frame> {
        self.strayed.notified().await;
        self.state.lock().stray.take()
    }

    pub(super) fn agent_can_resume(&self) -> bool {
        !self.state.lock().event_ids.is_empty()
    }

    pub(super) fn sent_event(&self, id: &HeaderValue) -> bool {
        self.state.lock().event_ids.contains(id)
    }

    /// Keeps the agent from timing out while a sampling request waits.
    pub(super) fn nudge(&self, now: Instant) {
        let mut state = self.state.lock();
        let Some(out) =
            state.out.clone().filter(|_| state.nudged.is_none_or(|last| now - last >= WAITING_NUDGE))
        else {
            return;
        };
        state.nudged = Some(now);
        out.try_send(Output::Event(Event::keep_alive()));
        // Progress must rise, so the step is too small to overtake the server's next value.
        state.progress = (state.progress + 1e-6).max(state.progress.next_up());
        if let Some(token) =
            state.as_sent.meta().get(meta::PROGRESS_TOKEN).filter(|_| state.progress.is_finite())
        {
            let (progress, message) =
                (state.progress.to_string(), json::quote("Waiting for a model's answer or its approval"));
            let params =
                json::object([("progressToken", token), ("progress", &progress), ("message", &message)]);
            out.try_send(Output::Event(build::notification(Method::Progress, &params).into()));
        }
    }
}

pub(super) fn remember(ids: &mut VecDeque<HeaderValue>, id: &HeaderValue) {
    if ids.len() == REMEMBERED_EVENT_IDS {
        ids.pop_front();
    }
    ids.push_back(id.clone());
}
