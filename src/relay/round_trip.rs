//! Sends one request to the server, and follows its stream to the response.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use http::{HeaderMap, HeaderValue, StatusCode};
use tokio::time::{Instant, sleep, timeout};

use super::call::Call;
use super::from_server::{self, Via};
use super::output::{Outbox, Output};
use super::session::Session;
use crate::mcp::headers::SESSION;
use crate::mcp::{Era, Frame, Method, Remains, build, code};
use crate::transport::{Body, Event, Events, Fault, Head, Reply};

const DEFAULT_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Streams in a row that break with nothing new, before the request fails.
const MAX_BREAKS: u32 = 3;

/// Who opens a legacy stream again after the server has closed it on purpose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Resumer {
    Agent,
    Sluice,
}

pub(super) struct Response {
    /// Set if the response was the whole of an HTTP reply.
    pub(super) head: Option<Head>,
    pub(super) frame: Frame,
    /// The response in its place on a stream.
    event: Event,
}

impl Response {
    pub(super) fn whole(head: Head, frame: Frame) -> Self {
        Self { head: Some(head), frame, event: Event::default() }
    }

    pub(super) fn status(&self) -> StatusCode {
        self.head.as_ref().map_or(StatusCode::OK, |head| head.status)
    }

    pub(super) fn replaced(self, frame: Frame) -> Self {
        Self { event: self.event.replaced(frame.clone()), frame, ..self }
    }

    /// With the request's id exactly as it came, even if the server has rounded or respelled it.
    pub(super) fn answering(self, request: &Frame) -> Self {
        if self.frame.raw_id() == request.raw_id() || !self.status().is_success() {
            return self;
        }
        let frame = self.frame.with_id(request.raw_id());
        self.replaced(frame)
    }

    pub(super) fn into_output(self) -> Output {
        match self.head {
            Some(head) => Output::Whole(head, Some(self.frame)),
            None => Output::Event(self.event),
        }
    }
}

pub(super) struct Trip<'a> {
    pub(super) session: &'a Arc<Session>,
    pub(super) call: &'a Arc<Call>,
    pub(super) headers: &'a HeaderMap,
    pub(super) resumer: Resumer,
    pub(super) out: &'a Outbox,
}

/// How far a stream has come.
#[derive(Default)]
struct Cursor {
    after: Option<HeaderValue>,
    retry: Option<Duration>,
    replays: bool,
    breaks: u32,
}

impl Trip<'_> {
    /// `None` if the agent is to resume the stream. The request is never sent twice.
    pub(super) async fn run(&self, request: &Frame) -> Result<Option<Response>, Fault> {
        let began = (request.method() == Method::Initialize).then(Instant::now);
        let Reply { mut head, body } = self.session.upstream().send(request, self.headers).await?;
        self.session.observe(head.status, self.headers);
        if let Some(began) = began.filter(|_| head.status.is_success()) {
            self.name_session(&mut head, began.elapsed());
        }
        let response = match body {
            Body::Whole(frame) => Some(Response::whole(head, frame)),
            Body::Rejected(cause) => {
                let message = format!("The MCP server `{}` {cause}.", self.session.route.name);
                Some(Response::whole(head, build::error(request.raw_id(), code::INTERNAL, &message)))
            }
            // Against the specification, pmcp answers on the GET stream once one is open.
            Body::Empty if head.status == StatusCode::ACCEPTED && self.session.listener.is_offered() => {
                self.call.stray().await.map(|frame| Response::whole(Head::default(), frame))
            }
            Body::Empty => {
                return Err(Fault::Unsupported(format!(
                    "answered a request with HTTP {} and no message",
                    head.status
                )));
            }
            Body::Events(events) => {
                self.out.send(Output::Head(head)).await;
                self.follow(events, Cursor::default()).await?
            }
        };
        Ok(response.map(|response| response.answering(request)))
    }

    pub(super) async fn resume(&self, after: &HeaderValue) -> Result<Option<Response>, Fault> {
        let (head, events) = self.reopen(after).await?;
        self.out.send(Output::Head(head)).await;
        let cursor = Cursor { after: Some(after.clone()), replays: true, ..Cursor::default() };
        Ok(self.follow(events, cursor).await?.map(|response| response.answering(&self.call.request())))
    }

    fn name_session(&self, head: &mut Head, handshake: Duration) {
        let route = &self.session.route;
        if route.is_hosted() {
            head.headers.extend(build::token().parse().ok().map(|id: HeaderValue| (SESSION, id)));
        }
        if let Some(id) = head.headers.get(SESSION) {
            route.register(self.session, id);
            self.session.listener.expect_latency(handshake);
        }
    }

    async fn follow(&self, mut events: Events, mut cursor: Cursor) -> Result<Option<Response>, Fault> {
        loop {
            let broken = match self.read(&mut events, &mut cursor).await {
                Ok(Some(response)) => {
                    drain(events);
                    return Ok(Some(response));
                }
                Ok(None) => None,
                Err(fault @ Fault::Broken(_)) => Some(fault),
                Err(fault) => return Err(fault),
            };
            // After a break Sluice tries for itself: if the server is dead, a client would only time out.
            if broken.is_none()
                && self.resumer == Resumer::Agent
                && self.call.agent_can_resume()
                && self.call.era == Era::Legacy
            {
                return Ok(None);
            }
            cursor.breaks += u32::from(broken.is_some());
            let fault = broken.unwrap_or_else(|| Fault::Broken("it closed the stream".into()));
            let Some(after) =
                cursor.after.as_ref().filter(|_| self.call.era == Era::Legacy && cursor.breaks <= MAX_BREAKS)
            else {
                return Err(fault);
            };
            Box::pin(sleep(retry_pause(cursor.retry))).await;
            (_, events) = self.reopen(after).await.map_err(|_| fault)?;
            cursor.replays = true;
        }
    }

    /// `None` if the stream ends without the response.
    async fn read(&self, events: &mut Events, cursor: &mut Cursor) -> Result<Option<Response>, Fault> {
        while let Some(item) = events.next().await {
            let event = match item {
                Ok(event) => event,
                Err(Fault::Unreadable(cause, remains @ Remains::Request(_))) => {
                    Box::pin(from_server::unreadable(self.session, &cause, remains)).await;
                    continue;
                }
                Err(fault) => return Err(fault),
            };
            if let Some(frame) = event.frame.clone().filter(Frame::is_response) {
                return Ok(Some(Response { head: None, frame, event }));
            }
            if event.id.is_some() {
                (cursor.after, cursor.breaks) = (event.id.clone(), 0);
            }
            cursor.retry = event.retry.or(cursor.retry);
            let via = Via { call: Some(self.call), out: Some(self.out), replays: cursor.replays };
            if let Some(event) = Box::pin(from_server::sift(self.session, event, via)).await {
                self.call.note(&event);
                self.out.send(Output::Event(event)).await;
            }
        }
        Ok(None)
    }

    async fn reopen(&self, after: &HeaderValue) -> Result<(Head, Events), Fault> {
        let mut headers = self.headers.clone();
        // The stream of `initialize` began before there was a session.
        if let Some(id) = self.session.id.get() {
            headers.insert(SESSION, id.clone());
        }
        match self.session.upstream().listen(&headers, Some(after)).await? {
            Reply { head, body: Body::Events(events) } => Ok((head, events)),
            Reply { head, .. } => {
                Err(Fault::Broken(format!("its stream cannot be resumed (HTTP {})", head.status)))
            }
        }
    }
}

/// What a stream's `retry` field asks for, within reason.
pub(super) fn retry_pause(retry: Option<Duration>) -> Duration {
    retry.unwrap_or(DEFAULT_RETRY).clamp(Duration::from_millis(10), LONGEST_RETRY)
}

/// A connection can be used again only once its body has been read to the end.
fn drain(mut events: Events) {
    if !matches!(events.next().now_or_never(), Some(None)) {
        tokio::spawn(timeout(Duration::from_secs(1), events.count()));
    }
}
