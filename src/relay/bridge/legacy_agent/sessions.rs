//! The beginning and the end of legacy agents' sessions, and which of them a message is for.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::session::{Session, modern_headers};
use super::{changes, request};
use crate::mcp::headers::SESSION;
use crate::mcp::translate::{self, Client};
use crate::mcp::{Frame, Kind, Method, build};
use crate::relay::bridge::detect::discover;
use crate::relay::bridge::exchange::{OWN_REQUEST_TIMEOUT, is_turned_down};
use crate::relay::dispatch;
use crate::relay::driver::Route;
use crate::relay::output::{Outbox, Output, Outputs, READ_AHEAD, Rejection};
use crate::relay::state::LimitReached;
use crate::relay::upstream::request::Resumer;
use crate::transport::Head;

/// By this a session is known as the bridge's even after a restart, and its agent is told to begin again.
const NAME_PREFIX: &str = "sluice-bridged-";

pub(crate) fn is_bridged(headers: &HeaderMap) -> bool {
    headers.get(SESSION).is_some_and(|name| name.as_bytes().starts_with(NAME_PREFIX.as_bytes()))
}

pub(crate) struct LegacyAgents {
    route: Arc<Route>,
    sessions: Mutex<HashMap<HeaderValue, Arc<Session>>>,
}

impl LegacyAgents {
    pub(crate) fn new(route: Arc<Route>) -> Self {
        Self { route, sessions: Mutex::default() }
    }

    /// The server gets the handshake first. Only if it turns that down, and is modern, does Sluice answer.
    pub(crate) async fn initialize(
        &self,
        request: &Frame,
        headers: Arc<HeaderMap>,
        resumer: Resumer,
        out: &Outbox,
    ) {
        let mut outputs = dispatch::post(&self.route, request.clone(), headers.clone(), resumer);
        while let Some(mut output) = outputs.next().await {
            // Nothing of the reply has been passed on yet, so it can still be replaced.
            if let Output::Whole(head, Some(response)) = &output
                && is_turned_down(head.status, response)
                && let Some(bridged) = Box::pin(self.begin(request, &headers)).await
            {
                output = bridged.unwrap_or_else(|rejection| rejection.into_output(Some(request)));
            }
            out.send(output).await;
        }
    }

    /// `None` unless the server is modern.
    async fn begin(&self, initialize: &Frame, headers: &HeaderMap) -> Option<Result<Output, Rejection>> {
        let client = Client::of(initialize);
        let (mut head, discovered) =
            timeout(OWN_REQUEST_TIMEOUT, discover(&self.route, &client, headers)).await.ok()?;
        let discovered = discovered.filter(|response| {
            response.kind() == Kind::Result && !translate::lists_no_modern_version(response)
        })?;
        let name: HeaderValue = format!("{NAME_PREFIX}{}", build::token()).parse().ok()?;
        head.headers.insert(SESSION, name.clone());
        let added = self.add(name, client, &discovered);
        Some(added.map(|()| Output::Whole(head, Some(translate::initialized(initialize, &discovered)))))
    }

    fn add(&self, name: HeaderValue, client: Client, discovered: &Frame) -> Result<(), Rejection> {
        let (mut sessions, limit) = (self.sessions.lock(), self.route.limits.sessions);
        if sessions.len() >= limit as usize {
            return Err(LimitReached::Count { what: "sessions", key: "sessions", limit }.into());
        }
        sessions.insert(name, Session::new(&self.route, client, discovered)?.into());
        tracing::info!(server = %self.route.name, "bridging a legacy agent to this modern server");
        Ok(())
    }

    pub(crate) fn post(&self, message: Frame, headers: Arc<HeaderMap>) -> Outputs {
        let session = self.find(&headers);
        Outputs::of(READ_AHEAD, async move |out| {
            let served = match session {
                Ok(session) if message.kind() == Kind::Request => {
                    request::serve(&session, &message, &modern_headers(&headers), &out).await
                }
                Ok(session) => {
                    take_notice(&session, &message);
                    out.finish(Output::Whole(StatusCode::ACCEPTED.into(), None));
                    Ok(())
                }
                Err(rejection) => Err(rejection),
            };
            served.unwrap_or_else(|rejection| out.finish(rejection.into_output(Some(&message))));
        })
    }

    pub(crate) fn get(&self, headers: &HeaderMap) -> Outputs {
        let (session, headers) = (self.find(headers), modern_headers(headers));
        Outputs::of(READ_AHEAD, async move |out| match session {
            Ok(session) => changes::serve(&session, &headers, &out).await,
            Err(rejection) => out.finish(rejection.into_output(None)),
        })
    }

    pub(crate) fn delete(&self, headers: &HeaderMap) -> Result<Output, Rejection> {
        let session = headers.get(SESSION).and_then(|name| self.sessions.lock().remove(name));
        session.ok_or_else(Rejection::session_ended)?.ended.cancel();
        Ok(Output::Whole(Head::default(), None))
    }

    pub(crate) fn expire(&self, now: Instant) {
        self.sessions.lock().retain(|_, session| {
            let mut last_used = session.last_used.lock();
            // Each open request and stream holds one more.
            if Arc::strong_count(session) > 1 {
                *last_used = now;
            }
            now - *last_used < self.route.limits.idle.0
        });
    }

    pub(crate) fn is_waiting_for_answers(&self) -> bool {
        self.sessions.lock().values().any(|session| !session.questions.lock().is_empty())
    }

    pub(crate) fn close(&self) {
        self.sessions.lock().drain().for_each(|(_, session)| session.ended.cancel());
    }

    fn find(&self, headers: &HeaderMap) -> Result<Arc<Session>, Rejection> {
        let session = headers.get(SESSION).and_then(|name| self.sessions.lock().get(name).cloned());
        session
            .inspect(|session| *session.last_used.lock() = Instant::now())
            .ok_or_else(Rejection::session_ended)
    }
}

/// A modern server takes no notification of a client's, and asks for the roots whenever it needs them.
fn take_notice(session: &Session, message: &Frame) {
    if message.method() == Method::Cancelled {
        session.cancellations.cancel(message);
    } else if message.is_response()
        && let Some(asker) = session.questions.lock().remove(&message.id())
    {
        let _ = asker.send(message.clone());
    }
}
