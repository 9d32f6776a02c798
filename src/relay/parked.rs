//! Calls that wait for the agent to come back: with its next round, or with an envelope's answer.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::output::Rejection;
use super::questions;
use super::running::Running;
use crate::config::Limits;
use crate::domain::{AskError, AskKind, Question, Reply};
use crate::mcp::{Frame, Member, build, code, json};

const PREFIX: &str = "sluice-parked-";

/// Something for the agent to answer, and the way back for its response.
pub(super) struct Asked {
    pub(super) key: String,
    /// An entry for `inputRequests`, or an envelope's prompt.
    pub(super) entry: String,
    pub(super) is_envelope: bool,
    pub(super) reply: oneshot::Sender<String>,
}

impl Asked {
    pub(super) fn new(key: String, entry: String) -> (Self, impl Future<Output = Result<Reply, AskError>>) {
        let (reply, response) = oneshot::channel();
        (Self { key, entry, is_envelope: false, reply }, async {
            response.await.map(Reply).map_err(|_| AskError::Abandoned)
        })
    }

    pub(super) fn own(
        Question { kind, params }: Question,
    ) -> (Self, impl Future<Output = Result<Reply, AskError>>) {
        let is_envelope = kind == AskKind::Envelope;
        let entry = if is_envelope {
            params
        } else {
            json::object([("method", json::quote(questions::method(kind).name())), ("params", params)])
        };
        let (asked, reply) = Self::new(questions::new_key(), entry);
        (Self { is_envelope, ..asked }, reply)
    }
}

/// Bounded by `limits.openCalls`, since a parked call is still open.
pub(super) struct Parked {
    limits: Limits,
    calls: Mutex<HashMap<String, (Running, Instant)>>,
    /// Forms so far, for calls whose rounds pass untouched and so carry no token of Sluice's.
    forms: Mutex<HashMap<u64, (u32, Instant)>>,
    hasher: RandomState,
}

impl Parked {
    pub(super) fn new(limits: Limits) -> Self {
        Self { limits, calls: Mutex::default(), forms: Mutex::default(), hasher: RandomState::new() }
    }

    /// The token that resumes the call, once.
    pub(super) fn park(&self, running: Running) -> String {
        let token = format!("{PREFIX}{}", build::token());
        self.calls.lock().insert(token.clone(), (running, Instant::now() + self.limits.idle.0));
        token
    }

    /// `None` if the request has no token of Sluice's.
    pub(super) fn take_round(&self, request: &Frame) -> Result<Option<Running>, Rejection> {
        let Some(token) = request.string(Member::RequestState).filter(|state| state.starts_with(PREFIX))
        else {
            return Ok(None);
        };
        let stale = "Sluice: this requestState has expired, was used already, or is another call's. Make the call again.";
        self.take(&token, |running| running.is_continued_by(request))
            .map(Some)
            .ok_or_else(|| Rejection::new(code::INVALID_PARAMS, stale))
    }

    pub(super) fn take(&self, token: &str, fits: impl FnOnce(&Running) -> bool) -> Option<Running> {
        let mut calls = self.calls.lock();
        calls.get(token).filter(|(running, _)| fits(running))?;
        calls.remove(token).map(|(running, _)| running)
    }

    pub(super) fn note_forms(&self, request: &Frame, result: &Frame, used: u32) {
        let mut forms = self.forms.lock();
        if used > 0 && forms.len() < self.limits.open_calls as usize {
            forms.insert(self.key(request, result), (used, Instant::now() + self.limits.idle.0));
        }
    }

    pub(super) fn forms_used(&self, request: &Frame) -> u32 {
        let is_retry =
            request.member(Member::InputResponses).or(request.member(Member::RequestState)).is_some();
        is_retry
            .then(|| self.forms.lock().remove(&self.key(request, request)))
            .flatten()
            .map_or(0, |(used, _)| used)
    }

    pub(super) fn sweep(&self, now: Instant) {
        self.calls.lock().retain(|_, (_, expires)| *expires > now);
        self.forms.lock().retain(|_, (_, expires)| *expires > now);
    }

    pub(super) fn clear(&self) {
        self.calls.lock().clear();
    }

    fn key(&self, request: &Frame, with_state: &Frame) -> u64 {
        self.hasher.hash_one((
            request.subject(),
            request.member(Member::Arguments),
            with_state.string(Member::RequestState),
        ))
    }
}
