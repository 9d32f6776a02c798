//! Sends one request to the server, and follows its stream to the response.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::events::{EventReader, Interceptor, Item, Source};
use crate::mcp::headers::SESSION;
use crate::mcp::{Era, Frame, MAX_ID_BYTES, Method, build, code};
use crate::relay::driver::Call;
use crate::relay::output::{Outbox, Output, Response};
use crate::transport::{Body, Cursor, Events, Fault, Head, Reply, is_session_lost};

/// Streams in a row that break with nothing new, before the request fails.
const MAX_BREAKS: u32 = 3;

/// Who opens a legacy stream again after the server has closed it on purpose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resumer {
    Agent,
    Sluice,
}

pub(crate) struct UpstreamRequest<'a> {
    pub(crate) call: &'a Call,
    pub(crate) frame: &'a Frame,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) resumer: Resumer,
    pub(crate) interceptor: &'static dyn Interceptor,
    /// For what the server sends before its response.
    pub(crate) out: &'a Outbox,
}

impl UpstreamRequest<'_> {
    /// `None` if the agent is to resume the stream. The request is never sent twice.
    pub(crate) async fn send(&self) -> Result<Option<Response>, Fault> {
        let session = &self.call.session;
        let began = (self.frame.method() == Method::Initialize).then(Instant::now);
        let Reply { mut head, body } = session.upstream().send(self.frame, self.headers).await?;
        if head.status == StatusCode::BAD_REQUEST && began.is_none() && Box::pin(self.is_session_lost()).await
        {
            head.status = StatusCode::NOT_FOUND;
        }
        session.state().note_status(session.id, head.status, self.headers);
        if let Some(began) = began.filter(|_| head.status.is_success()) {
            self.name_session(&mut head, began.elapsed())?;
        }
        let response = match body {
            Body::Whole(frame) => {
                head.check_answers(&frame, self.frame)?;
                Some(Response::whole(head, frame))
            }
            Body::Rejected(cause) => {
                let message = format!("The MCP server `{}` {cause}.", session.route.name);
                Some(Response::whole(head, build::error(self.frame.raw_id(), code::INTERNAL, &message)))
            }
            // Against the specification, pmcp answers on the GET stream once one is open.
            Body::Empty if head.status == StatusCode::ACCEPTED && session.listener().is_offered() => {
                self.call.wait_for_stray_response().await.map(|frame| Response::whole(Head::default(), frame))
            }
            Body::Empty => {
                return Err(Fault::Unsupported(format!(
                    "answered a request with HTTP {} and no message",
                    head.status
                )));
            }
            Body::Events(events) => {
                self.out.send(Output::Head(head)).await;
                self.follow(events, None).await?
            }
        };
        Ok(response.map(|response| response.with_id_of(self.frame)))
    }

    /// As `send`, for a request that the server has already.
    pub(crate) async fn resume(&self, after: &HeaderValue) -> Result<Option<Response>, Fault> {
        let (head, events) = self.reopen(after).await?;
        self.out.send(Output::Head(head)).await;
        Ok(self.follow(events, Some(after.clone())).await?.map(|response| response.with_id_of(self.frame)))
    }

    /// It is asked with headers that it has accepted before, since this request's may be the fault.
    async fn is_session_lost(&self) -> bool {
        let session = &self.call.session;
        let accepted = session.state().accepted_headers(session.id);
        is_session_lost(&*session.upstream(), &accepted.unwrap_or_else(|| session.headers())).await
    }

    fn name_session(&self, head: &mut Head, handshake: Duration) -> Result<(), Fault> {
        let session = &self.call.session;
        if session.route.is_child {
            head.headers.extend(build::token().parse().ok().map(|name: HeaderValue| (SESSION, name)));
        }
        if let Some(name) = head.headers.get(SESSION) {
            if name.len() > MAX_ID_BYTES {
                return Err(Fault::long_id());
            }
            session.state().name_session(session.id, name);
            session.listener().note_handshake(handshake);
        }
        Ok(())
    }

    async fn follow(
        &self,
        events: Events,
        mut after: Option<HeaderValue>,
    ) -> Result<Option<Response>, Fault> {
        let (Call { session, id, era, .. }, mut breaks) = (self.call, 0);
        let cursor = Mutex::new(Cursor { after: after.clone(), retry: None });
        let source =
            Source { session, call: Some(*id), headers: Some(self.headers), is_resumed: after.is_some() };
        let mut reader = EventReader { events, source, cursor: &cursor, interceptor: self.interceptor };
        loop {
            let broken = match self.read_response(&mut reader).await {
                Ok(Some(response)) => {
                    drain(reader.events);
                    return Ok(Some(response));
                }
                Ok(None) => None,
                Err(fault @ Fault::Broken(_)) => Some(fault),
                Err(fault) => return Err(fault),
            };
            if let Some(frame) = self.call.take_stray_response() {
                return Ok(Some(Response::streamed(frame.clone().into(), frame)));
            }
            // After a break Sluice tries for itself: if the server is dead, a client would only time out.
            let is_agents_turn = broken.is_none() && self.resumer == Resumer::Agent && *era == Era::Legacy;
            if is_agents_turn && session.state().agent_can_resume(*id) {
                return Ok(None);
            }
            let reached = cursor.lock().clone();
            breaks = u32::from(broken.is_some()) + if reached.after == after { breaks } else { 0 };
            after.clone_from(&reached.after);
            let fault = broken.unwrap_or_else(|| Fault::Broken("it closed the stream".into()));
            let Some(after) = after.as_ref().filter(|_| *era == Era::Legacy && breaks <= MAX_BREAKS) else {
                return Err(fault);
            };
            Box::pin(sleep(reached.retry_delay())).await;
            (_, reader.events) = self.reopen(after).await.map_err(|_| fault)?;
            reader.source.is_resumed = true;
        }
    }

    /// `None` if the stream ends without it.
    async fn read_response(&self, reader: &mut EventReader<'_>) -> Result<Option<Response>, Fault> {
        let session = &self.call.session;
        while let Some(item) = reader.next().await? {
            match item {
                Item::Response(event, frame) if frame.answers(self.frame) => {
                    return Ok(Some(Response::streamed(event, frame)));
                }
                Item::Response(_, frame) => session.state().stray_response(session.id, &frame),
                Item::Event(event) => {
                    session.state().note_event(self.call.id, &event);
                    self.out.send(Output::Event(event)).await;
                }
            }
        }
        Ok(None)
    }

    async fn reopen(&self, after: &HeaderValue) -> Result<(Head, Events), Fault> {
        let session = &self.call.session;
        let headers = session.state().in_session(session.id, self.headers.clone());
        match session.upstream().listen(&headers, Some(after)).await? {
            Reply { head, body: Body::Events(events) } => Ok((head, events)),
            Reply { head, .. } => {
                Err(Fault::Broken(format!("its stream cannot be resumed (HTTP {})", head.status)))
            }
        }
    }
}

/// A connection can be used again only once its body has been read to the end.
fn drain(mut events: Events) {
    if !matches!(events.next().now_or_never(), Some(None)) {
        tokio::spawn(timeout(Duration::from_secs(1), events.count()));
    }
}
