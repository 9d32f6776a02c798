//! The three things that an agent does: send a message, open a stream, and end its session.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode};
use tokio::time::timeout;

use super::output::{Outbox, Output, Outputs, READ_AHEAD, Rejection};
use super::round_trip::Resumer;
use super::route::Route;
use super::session::{Scope, Session};
use super::{Front, exchange, from_server};
use crate::mcp::headers::{self, LAST_EVENT_ID, SESSION};
use crate::mcp::{Era, Frame, Id, Kind, Member, Method, build, code};
use crate::transport::{Body, Fault, Reply};

/// For a message that the server only has to accept.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(30);

impl Route {
    pub(super) fn post(
        self: &Arc<Self>,
        message: Frame,
        headers: Arc<HeaderMap>,
        resumer: Resumer,
    ) -> Outputs {
        let route = self.clone();
        Outputs::of(READ_AHEAD, async move |out| {
            let served = match message.kind() {
                Kind::Request => exchange::serve(&route, message.clone(), headers, resumer, &out).await,
                _ => Box::pin(route.pass_on(&message, &headers, &out)).await,
            };
            served.unwrap_or_else(|rejection| out.finish(rejection.answer(Some(&message))));
        })
    }

    pub(super) fn get(self: &Arc<Self>, headers: HeaderMap) -> Outputs {
        let route = self.clone();
        // Sampling requests queue behind this stream, so a slow reader gets more slack here.
        Outputs::of(self.limits.message_bytes.0, async move |out| {
            route.stream(headers, &out).await.unwrap_or_else(|rejection| out.finish(rejection.answer(None)));
        })
    }

    pub(super) async fn delete(self: &Arc<Self>, headers: &HeaderMap) -> Result<Output, Rejection> {
        let session = self.session_of_stream(headers)?;
        let reply = self.accepted(session.upstream().close(headers)).await?;
        // With 405 the server keeps its side, but the agent has left all the same.
        if session.scope == Scope::Own
            && !matches!(reply.head.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
        {
            session.end();
        }
        Ok(self.whole(reply))
    }

    /// A notification, or the agent's response to a request.
    async fn pass_on(
        self: &Arc<Self>,
        message: &Frame,
        headers: &HeaderMap,
        out: &Outbox,
    ) -> Result<(), Rejection> {
        let session = self.session(headers)?;
        session.hear();
        if session.listener.is_paused() {
            session.until_listening().await;
        }
        // Several HTTP clients without a session may each have a request with that id.
        let ids_are_unique = session.scope == Scope::Own || self.front == Front::Stdio;
        let cancelled =
            message.member(Member::RequestId).filter(|_| message.method() == Method::Cancelled).map(Id::new);
        let call = cancelled
            .as_ref()
            .filter(|_| ids_are_unique)
            .and_then(|id| session.calls.lock().find(|call| call.awaits(id)));
        // After an envelope, the agent knows the call by another id than the server does.
        let known_as =
            call.as_ref().map(|call| call.request()).filter(|request| Some(request.id()) != cancelled);
        let message = &known_as.map_or_else(
            || message.clone(),
            |request| message.with_member(Member::RequestId, request.raw_id()),
        );
        let ends_here = session.questions.answer(message)
            // Without an id it could not pass the gate.
            || message.method() == Method::CreateMessage
            || (message.method() == Method::RootsChanged && self.server().rules.roots.is_some())
            || (cancelled.is_some() && !ids_are_unique && self.is_hosted())
            // The transport cancels a modern request, under whatever id the server knows it by.
            || call.as_ref().is_some_and(|call| call.era == Era::Modern);
        let reply = match ends_here {
            true => Ok(Reply { head: StatusCode::ACCEPTED.into(), body: Body::Empty }),
            false => {
                // A child is told first, while it is still known by which id; a remote server may be slow.
                let upstream = session.upstream();
                let mut sent = Box::pin(self.accepted(upstream.send(message, headers)));
                let early = futures::poll!(&mut sent);
                call.iter().for_each(|call| session.end_call(call));
                if let std::task::Poll::Ready(reply) = early { reply } else { sent.await }
            }
        };
        call.iter().for_each(|call| session.end_call(call));
        let reply = reply?;
        session.observe(reply.head.status, headers);
        if reply.head.status == StatusCode::NOT_FOUND && session.scope == Scope::Own {
            session.end();
        } else if message.method() == Method::Initialized {
            session.start_listening();
        }
        out.finish(self.whole(reply));
        Ok(())
    }

    async fn stream(self: &Arc<Self>, sent: HeaderMap, out: &Outbox) -> Result<(), Rejection> {
        let headers = &sent;
        let session = self.session_of_stream(headers)?;
        session.hear();
        let after = headers.get(LAST_EVENT_ID).filter(|_| !self.is_hosted());
        if session.scope == Scope::Shared || after.is_some_and(|id| !session.listener.sent_event(id)) {
            return Box::pin(self.resume(&session, headers, after, out)).await;
        }
        // Sluice holds the server's stream, so the server must vouch for other credentials first.
        if !self.is_hosted() && !session.has_accepted(headers) {
            let ping = build::request(&build::fresh_id(), Method::Ping, "{}");
            let reply = Box::pin(self.accepted(session.upstream().send(&ping, headers))).await?;
            if !reply.head.status.is_success() {
                if reply.head.status == StatusCode::NOT_FOUND {
                    session.end();
                }
                out.finish(self.whole(reply));
                return Ok(());
            }
            session.observe(reply.head.status, headers);
        }
        // The headers would keep the connection's read buffer alive for as long as the stream lasts.
        let after = after.map(headers::detached);
        drop(sent);
        session.attach(after, out).await
    }

    /// A stream that is not Sluice's own: that of an earlier request, or of a server without sessions.
    async fn resume(
        &self,
        session: &Arc<Session>,
        headers: &HeaderMap,
        after: Option<&HeaderValue>,
        out: &Outbox,
    ) -> Result<(), Rejection> {
        let call = after.and_then(|id| {
            session.calls.lock().find(|call| call.task.get().is_none() && call.sent_event(id))
        });
        if let Some((call, after)) = call.zip(after) {
            exchange::resume(session.hold(call, out), headers, after, out).await;
            return Ok(());
        }
        let reply = session
            .upstream()
            .listen(headers, after)
            .await
            .map_err(|fault| Rejection::of(&self.name, &fault))?;
        match reply.body {
            Body::Events(events) => {
                out.send(Output::Head(reply.head)).await;
                session.ended.run_until_cancelled(from_server::relay_unclaimed(session, events, out)).await;
            }
            _ => out.finish(self.whole(reply)),
        }
        Ok(())
    }

    fn session_of_stream(self: &Arc<Self>, headers: &HeaderMap) -> Result<Arc<Session>, Rejection> {
        if self.is_hosted() && !headers.contains_key(SESSION) {
            return Err(Rejection::invalid(
                StatusCode::METHOD_NOT_ALLOWED,
                "Sluice: without a session, only POST is allowed.",
            ));
        }
        self.session(headers)
    }

    pub(super) async fn accepted(
        &self,
        sent: impl Future<Output = Result<Reply, Fault>>,
    ) -> Result<Reply, Rejection> {
        let late = |_| Fault::Broken(format!("it took more than {ACCEPT_TIMEOUT:?} to accept a message"));
        timeout(ACCEPT_TIMEOUT, sent)
            .await
            .map_err(late)
            .flatten()
            .map_err(|fault| Rejection::of(&self.name, &fault))
    }

    /// A reply that answers no request, and so has no use for anything but an error.
    fn whole(&self, Reply { head, body }: Reply) -> Output {
        let error = match body {
            Body::Whole(frame) if frame.kind() == Kind::Error && !from_server::carries_sampling(&frame) => {
                Some(frame)
            }
            Body::Rejected(cause) => Some(build::error(
                "null",
                code::INTERNAL,
                &format!("The MCP server `{}` {cause}.", self.name),
            )),
            _ => None,
        };
        Output::Whole(head, error)
    }
}
