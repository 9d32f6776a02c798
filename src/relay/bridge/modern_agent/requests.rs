//! A modern agent's request, from its arrival to its response.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::header::SET_COOKIE;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::call::{Call, Next};
use super::listen;
use super::sessions::{Sessions, identity};
use crate::mcp::headers::SESSION;
use crate::mcp::translate;
use crate::mcp::{Era, Frame, MODERN_VERSION, Member, Method, build, code, json, meta};
use crate::relay::bridge::exchange::{is_turned_down, keep_alive};
use crate::relay::dispatch::child;
use crate::relay::driver::Route;
use crate::relay::output::{Outbox, Output, Rejection};
use crate::relay::state::Front;
use crate::transport::Head;

pub(crate) struct ModernAgents {
    route: Arc<Route>,
    sessions: Sessions,
    /// By the `requestState` that resumes each, once.
    parked: Mutex<HashMap<String, Parked>>,
    /// Set when stdin has ended, after which no call can be resumed.
    has_agent_left: AtomicBool,
}

struct Parked {
    call: Call,
    identity: u64,
    expires: Instant,
}

pub(crate) enum Served {
    Yes,
    /// It has turned down the handshake, so the request has not been sent.
    ServerIsModern,
}

/// What became of a request that resumes no call.
enum Begun {
    Response(Head, Frame),
    /// It was a subscription, which has sent its own response.
    Listened,
    /// With the reply to `initialize`.
    HandshakeFailed(Head, Frame),
}

impl ModernAgents {
    pub(crate) fn new(route: Arc<Route>) -> Self {
        Self {
            sessions: Sessions::new(route.clone()),
            parked: Mutex::default(),
            has_agent_left: false.into(),
            route,
        }
    }

    pub(crate) async fn serve(
        &self,
        request: &Frame,
        headers: &HeaderMap,
        out: &Outbox,
    ) -> Result<Served, Rejection> {
        if self.route.front == Front::Http {
            child::check(request, Era::Modern, headers, &self.route.tool_params.lock())?;
        }
        let (mut head, response) = match (unsupported(request), request.string(Member::RequestState)) {
            (Some(error), _) => (Head::default(), error),
            (None, Some(token)) => {
                let call = self.take_parked(&token, request, headers)?;
                call.session.use_headers(headers);
                self.follow(call, request, headers, out).await
            }
            (None, None) => match self.begin(request, headers, out).await? {
                Begun::Response(head, response) => (head, response),
                Begun::Listened => return Ok(Served::Yes),
                Begun::HandshakeFailed(head, error) if is_turned_down(head.status, &error) => {
                    return Ok(Served::ServerIsModern);
                }
                Begun::HandshakeFailed(head, error) => {
                    self.route.era.set(None);
                    (head, error.with_id(request.raw_id()))
                }
            },
        };
        if request.method() == Method::ListTools {
            self.route.tool_params.lock().learn(&response);
        }
        // Sluice is the session's client, and keeps these itself.
        [SESSION, SET_COOKIE].iter().for_each(|name| drop(head.headers.remove(name)));
        if head.status.is_success() {
            head.status = child::status(&response);
        }
        out.finish(Output::Whole(head, Some(response)));
        Ok(Served::Yes)
    }

    async fn begin(&self, request: &Frame, headers: &HeaderMap, out: &Outbox) -> Result<Begun, Rejection> {
        let mut may_repeat = true;
        loop {
            let session = self.sessions.find(request, headers)?;
            let initialized = match session.open(headers).await {
                Ok(initialized) => initialized,
                Err((head, error)) => return Ok(Begun::HandshakeFailed(head, error)),
            };
            let (head, response) = match request.method() {
                Method::Discover => {
                    session.release();
                    (Head::default(), translate::discovered(request, &initialized))
                }
                Method::Listen => {
                    return listen::serve(&session, &initialized, request, out)
                        .await
                        .map(|()| Begun::Listened);
                }
                _ => {
                    session.update_subscriptions().await;
                    self.follow(
                        Call::new(session.clone(), initialized, request, headers),
                        request,
                        headers,
                        out,
                    )
                    .await
                }
            };
            // The server has lost the session, and has not run the request.
            let is_lost = head.status == StatusCode::NOT_FOUND && session.has_id();
            if is_lost {
                session.end();
            }
            if !(is_lost && std::mem::take(&mut may_repeat)) {
                return Ok(Begun::Response(head, response));
            }
        }
    }

    async fn follow(
        &self,
        mut call: Call,
        request: &Frame,
        headers: &HeaderMap,
        out: &Outbox,
    ) -> (Head, Frame) {
        // The server's own keep-alives would begin a stream, after which an error could not have its status.
        let next = tokio::select! {
            next = call.follow(request, out) => next,
            never = keep_alive(out) => never,
        };
        match next {
            Next::Response(head, response) => {
                (head, translate::modern_response(request, &response, &call.initialized))
            }
            Next::InputRequired(inputs) => {
                let token = build::token();
                let response = self.route.counted(&build::input_required(request.raw_id(), &inputs, &token));
                let expires = Instant::now() + self.route.limits.idle.0;
                self.parked.lock().insert(token, Parked { call, identity: identity(headers), expires });
                (Head::default(), response)
            }
        }
    }

    fn take_parked(&self, token: &str, retry: &Frame, headers: &HeaderMap) -> Result<Call, Rejection> {
        let mut parked = self.parked.lock();
        let is_same_call = parked.get(token).is_some_and(|parked| {
            let first = &parked.call.request;
            (first.method(), first.subject(), parked.identity)
                == (retry.method(), retry.subject(), identity(headers))
        });
        let taken = is_same_call.then(|| parked.remove(token)).flatten();
        taken.map(|parked| parked.call).ok_or_else(Rejection::stale_state)
    }

    pub(crate) fn note_agent_left(&self) {
        self.has_agent_left.store(true, Ordering::Relaxed);
    }

    pub(crate) fn expire(&self, now: Instant) {
        let can_resume = !self.has_agent_left.load(Ordering::Relaxed);
        self.parked.lock().retain(|_, parked| can_resume && parked.expires > now);
        self.sessions.expire(now);
    }

    pub(crate) fn close(&self) {
        self.sessions.close();
        self.parked.lock().clear();
    }
}

/// The error of a request that no modern server would take, or that the bridge cannot carry.
fn unsupported(request: &Frame) -> Option<Frame> {
    let version = request.meta().string(meta::PROTOCOL_VERSION).unwrap_or_default();
    if version != MODERN_VERSION {
        let data = json!({"supported": [MODERN_VERSION], "requested": version});
        let error = json!({"code": code::UNSUPPORTED_VERSION, "message": "Unsupported protocol version", "data": data});
        return Some(build::error_object(request.raw_id(), &error.to_string()));
    }
    let method = request.method();
    let is_legacy = matches!(
        method,
        Method::Initialize | Method::Ping | Method::SetLogLevel | Method::Subscribe | Method::Unsubscribe
    );
    let is_of_tasks = method.name().starts_with("tasks/");
    let message = || format!("Sluice: this server has no method {}.", json::quote(method.name()));
    (is_legacy || is_of_tasks).then(|| build::error(request.raw_id(), code::METHOD_NOT_FOUND, &message()))
}
